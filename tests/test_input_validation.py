"""In every adapter, invalid input raises an error, and degenerate input stays finite."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ct_plugins import NumpyCT

X = np.random.default_rng(1).normal(size=(8, 3)).astype(np.float32)
Y = np.random.default_rng(2).normal(size=(8, 3)).astype(np.float32)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rho": 1.5}, r"rho must be a number in \[0, 1\]"),
        ({"rho": -0.1}, "rho must"),
        ({"rho": float("nan")}, "rho must"),
        ({"rho": "half"}, "rho must"),
        ({"cost": "Cosinus"}, "Unknown cost 'Cosinus'.*cosine"),
        ({"navigator": "mlp"}, "Unknown navigator 'mlp'.*metric"),
        ({"navigator": "custom"}, "Unknown navigator"),
        ({"cost": "custom"}, "Unknown cost"),
        ({"debias": "no"}, "debias must be True or False"),
    ],
)
def test_bad_settings(framework, settings, message):
    with pytest.raises(ValueError, match=message):
        framework.package.CTLoss(**settings)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X[:0], Y), "real batch is empty"),
        ((X, Y[:0]), "fake batch is empty"),
        ((X, Y[:, :2]), r"real has shape \(8, 3\) and fake has shape \(8, 2\)"),
        ((np.zeros((4, 3, 5, 5)), np.zeros((4, 5, 5, 3))), "order of the channels"),
        ((X, Y, -np.ones(8)), "real_weights has a negative entry"),
        ((X, Y, None, np.zeros(8)), "fake_weights is all zero"),
        ((X, Y, np.ones(7)), "one value for each of the 8 points"),
        ((X, Y, None, None, np.zeros(8)), "both real_labels and fake_labels"),
        ((X, Y, None, None, np.zeros(8), np.ones(8)), "no class in common"),
        ((X, Y, None, None, np.full(8, 0.5), np.ones(8)), "must be integers"),
        ((X, Y, None, None, None, None, X), "both real_condition and fake_condition"),
        ((X, Y, None, None, None, None, X, X[:7]), "one row for each of the 8 samples"),
        ((X, Y, None, None, None, None, X, X[:, :2]), "same columns"),
        ((X, Y, None, None, None, None, X, Y), "not in real_condition"),
    ],
)
def test_bad_batches(framework, data, message):
    with pytest.raises(ValueError, match=message):
        framework.package.CTLoss().terms(*data)


def test_cosine_needs_width(framework):
    with pytest.raises(ValueError, match="wider than one"):
        framework.package.CTLoss(cost="cosine").terms(X[:, :1], Y[:, :1])


def test_a_cost_of_the_wrong_shape(framework):
    with pytest.raises(ValueError, match="one value for each pair"):
        framework.package.CTLoss(cost=lambda a, b: a - b).terms(X, Y)


def test_plans_that_cannot_fit(framework):
    many = np.zeros((20_000, 1), np.float32)
    with pytest.raises(ValueError, match=r"400,000,000 entries.*subset"):
        framework.package.CTLoss().plans(many, many)


DEGENERATE = {
    "duplicates": (np.repeat(X[:4], 2, 0), np.repeat(X[:4], 2, 0)),
    "zero vectors": (X * (np.arange(8) > 2)[:, None], Y * (np.arange(8) < 6)[:, None]),
    "constant real": (np.ones_like(X), Y),
    "all the same": (np.ones_like(X), np.ones_like(X)),
    "batch of one": (X[:1], Y[:1]),
    "far apart": (X + 1e4, Y),
}


@pytest.mark.parametrize("cost", ["euclidean", "cosine", "sqeuclidean"])
@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_batches_are_finite(framework, case, cost):
    real, fake = DEGENERATE[case]
    ct = framework.package.CTLoss(cost=cost)
    value, gradients = framework.compute_gradients(ct, real, fake)
    assert all(np.isfinite(g).all() for g in gradients.values())
    exact = NumpyCT(ct.spec)(real.astype(float), fake.astype(float))
    assert_allclose(value, exact, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "metadata", [{}, {"real_labels": np.arange(8), "fake_labels": np.arange(8)}]
)
def test_singleton_fakes_have_zero_gradient_and_a_series_is_rejected(framework, metadata):
    ct, rows = framework.package.CTLoss(), slice(None if metadata else 1)
    value, (gradient,) = framework.differentiate(
        lambda y: ct.terms(X[rows], y, **metadata).value, framework.to_tensor(Y[rows])
    )
    assert abs(value) < 1e-9 and np.abs(gradient).max() < 1e-9
    with pytest.raises(
        ValueError, match="2 samples for each label or condition, and use a batch size"
    ):
        for _ in range(9):
            ct.terms(X[rows], Y[rows], **metadata)


def test_a_cost_keeps_the_gradient_of_what_it_closes_over(framework, rng, small_tiles):
    real, fake = (framework.to_tensor(rng.normal(size=(40, 1))) for _ in range(2))

    def compute_loss(scale):
        return (
            framework.package.CTLoss(cost=lambda a, b: scale * abs(a - b[:, 0]))
            .terms(real, fake)
            .forward
        )

    value, (gradient,) = framework.differentiate(compute_loss, framework.to_tensor(2.0))
    assert_allclose(gradient, value / 2, 1e-4)


def test_an_offset_changes_nothing(framework):
    real, fake = X + np.float32(1e4), Y + np.float32(1e4)
    ct = framework.package.CTLoss()
    far = framework.compute_gradients(ct, real, fake)
    near = framework.compute_gradients(ct, real - 1e4, fake - 1e4)
    assert_allclose(far[0], near[0], atol=1e-5)
    assert_allclose(far[1]["fake"], near[1]["fake"], atol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(framework, dtype):
    real, fake = (
        framework.to_tensor(300 * X, dtype),
        framework.to_tensor(300 * Y, dtype),
    )  # squares overflow float16
    ct = framework.package.CTLoss()
    value, gradients = framework.differentiate(lambda a, b: ct.terms(a, b).value, real, fake)
    assert_allclose(value, NumpyCT()(framework.to_numpy(real), framework.to_numpy(fake)), rtol=1e-4)
    assert all(np.isfinite(g).all() and np.any(g) for g in gradients)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
@pytest.mark.parametrize("where", ["real", "fake", "weight", "masked point", "critic"])
@pytest.mark.parametrize("tiled", [False, True])
def test_nan_is_never_hidden(framework, rng, request, tiled, where, invalid_value):
    if tiled:
        request.getfixturevalue("small_tiles")
    real, fake, p = rng.normal(size=(18, 3)), rng.normal(size=(18, 3)), np.ones(18)
    kernel = np.eye(3, dtype=np.float32)
    {"fake": fake, "weight": p, "critic": kernel}.get(where, real).flat[0] = invalid_value
    p[0] = 0 if where == "masked point" else p[0]
    kernel[1:, 0] = -kernel[0, 0]
    ct = framework.package.CTLoss(
        critic=framework.create_critic(kernel) if where == "critic" else None
    )
    value = framework.run(ct.terms, real, fake, p).value
    assert not np.isfinite(framework.to_numpy(value))


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.uint8),
        lambda x: x.astype(np.int64),
        lambda x: x.astype(np.float64),
        lambda x: x.reshape(8, 2, 3),
        lambda x: x.reshape(8, 2, 3, 1),
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.asfortranarray(x),
        lambda x: x.tolist(),
    ],
)
def test_other_dtypes_and_layouts(framework, rng, convert):
    real, fake = (rng.integers(0, 256, (8, 6)).astype(np.float32) for _ in range(2))
    ct = framework.package.CTLoss()
    assert_allclose(
        framework.to_numpy(ct.terms(convert(real), framework.to_tensor(fake)).value),
        NumpyCT()(real, fake),
        1e-4,
    )


def test_label_and_mask_formats(framework):
    labels, keep = np.arange(8) % 3, np.arange(8) > 0
    expected = NumpyCT()(X, Y, keep.astype(float), None, labels, labels)
    for form in (
        labels[:, None],
        labels.astype(np.float32),
        labels.astype(np.uint8),
        np.eye(3)[labels],
    ):
        value = framework.package.CTLoss().terms(X, Y, keep[:, None], None, form, form).value
        assert_allclose(framework.to_numpy(value), expected, rtol=1e-4)


def test_scalars_may_be_a_vector_or_a_column(framework):
    ct = framework.package.CTLoss()
    assert_allclose(
        framework.to_numpy(ct.terms(X[:, 0], Y[:, :1]).value), NumpyCT()(X[:, :1], Y[:, :1]), 1e-4
    )
