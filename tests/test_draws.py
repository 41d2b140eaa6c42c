"""Predictions with a draw axis, in every framework."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from ct_plugins import CTSpec, NumpyCT
from torchgan_ct import CTGame, CTLoss, ScaledNavigator

from . import oracle
from .test_agreement import assert_close, perturb_weights, to_float32
from .test_debiasing import LIMIT, sample_flags, sample_skewed


@pytest.mark.parametrize(
    ("spec", "width", "weights"),
    [
        (CTSpec(), 1, None),
        (CTSpec(0.8, sharpness=(1, 9)), 3, [1, 0, 2, 5, 1]),
        (CTSpec(0.3, "cosine", "metric"), 3, None),
        (CTSpec(1, "manhattan", "pair", hidden=(4,)), 3, None),
    ],
)
def test_values_and_gradients_equal_the_oracle(framework, rng, spec, width, weights):
    real, fake = to_float32(rng.normal(size=(5, width))), to_float32(rng.normal(size=(5, 4, width)))
    if spec.cost is None:
        real[0, 1:2] = 90  # an outlier for the units
    parameters = perturb_weights(spec, width, rng)
    point = {"real": real, "fake": fake, "p": weights or np.ones(5)} | parameters
    point = {name: np.asarray(x, float) for name, x in point.items()}
    ct = framework.package.CTLoss.from_spec(spec, parameters)
    value, gradients = framework.compute_gradients(ct, real, fake, weights)

    expected = oracle.compute_draw_objective(spec, point, point)[0]
    assert_allclose([value, NumpyCT(spec, parameters)(real, fake, weights)], expected, 1e-4)
    assert gradients.keys() == point.keys() - {"p"}
    for name, gradient in gradients.items():
        direction = rng.normal(size=gradient.shape)
        up, down = (
            oracle.compute_draw_objective(spec, point | {name: point[name] + step}, point)[1]
            for step in (1e-6 * direction, -1e-6 * direction)
        )
        scale = np.linalg.norm(gradient) + 1e-2
        assert_close((gradient * direction).sum(), (up - down) / 2e-6, 1e-3, scale)


def compute_max_z_score(data, row_count, draw_count, spread=1.0, **settings):
    """Differentiate a shift and a stretch of each column, and a slope in the condition."""
    rng = np.random.default_rng(0)
    condition = rng.normal(size=(4000, row_count, 1, 1))
    points = data(rng, 4000, row_count, 1 + draw_count)
    if data is sample_skewed:
        points[:, :, 1:] *= spread
        points = np.sin(3 * condition) + np.exp(condition) * points
    fake = torch.tensor(points[:, :, 1:], requires_grad=True)
    CTLoss(batch_dims=1, **settings)(torch.tensor(points[:, :, 0]), fake).backward()
    factors = 1, fake.detach(), torch.tensor(condition)
    gradients = torch.cat([(fake.grad * x).sum((1, 2)) for x in factors], 1)
    return (gradients.mean(0) / gradients.std(0)).abs().max().item() * len(gradients) ** 0.5


@pytest.mark.parametrize(
    "settings", [{}, {"rho": 1}, {"cost": "sqeuclidean", "navigator": "fixed"}]
)
@pytest.mark.parametrize(("row_count", "draw_count"), [(1, 2), (1, 8), (6, 3)])
@pytest.mark.parametrize("data", [sample_skewed, sample_flags])
def test_the_true_conditional_distribution_is_stationary(data, row_count, draw_count, settings):
    assert compute_max_z_score(data, row_count, draw_count, **settings) < LIMIT


def test_a_wrong_spread_and_the_published_estimator_are_not_stationary():
    assert compute_max_z_score(sample_skewed, 6, 3, spread=1.2) > LIMIT
    assert compute_max_z_score(sample_skewed, 6, 3, debias=False) > LIMIT


@pytest.mark.parametrize("settings", [{"navigator": ScaledNavigator(0)}, {"rho": 0}])
def test_the_uniform_plan_gives_the_energy_score(settings):
    real, fake = torch.randn(9), torch.randn(9, 5, requires_grad=True)
    spread = (fake[:, None] - fake[..., None]).abs().sum((1, 2)) / (5 * 4)
    expected = ((fake - real[:, None]).abs().mean(1) - spread / 2).mean()
    actual = CTLoss(**settings)(real, fake)
    assert_allclose(actual.item(), expected.item(), 1e-5)
    assert_allclose(*(torch.autograd.grad(x, fake)[0] for x in (actual, expected)), atol=1e-6)


def test_a_unit_multiplies_the_value_and_changes_nothing_else(rng):
    real, fake = rng.normal(size=(20, 3, 2)), rng.normal(size=(20, 6, 3, 2))
    units, ct = np.array([1e-3, 1e5]), NumpyCT()
    assert_allclose(ct(real * units + 7, fake * units + 7), 10 * ct(real, fake))


def test_the_value_is_lowest_for_the_true_spread(rng):
    real, noise = rng.normal(size=(4000, 2)), rng.normal(size=(4000, 8, 2))
    values = [NumpyCT()(real, spread * noise) for spread in (0.7, 1, 1.4, 100)]
    assert np.argmin(values) == 1


@pytest.mark.parametrize(
    ("real_shape", "fake_shape"), [((6,), (6, 4)), ((6,), (6, 4, 1)), ((6, 1), (6, 4, 1))]
)
def test_a_scalar_target_has_one_value_in_any_shape(rng, real_shape, fake_shape):
    real, fake = rng.integers(9, size=6), rng.normal(size=(6, 4))
    actual = CTLoss()(torch.tensor(real).view(real_shape), torch.tensor(fake).view(fake_shape))
    assert_allclose(actual.item(), NumpyCT()(real.tolist(), fake.tolist()), 1e-6)


def test_a_critic_reads_each_draw():
    critic, real, fake = torch.nn.Linear(3, 5), torch.randn(6, 3), torch.randn(6, 4, 3)
    expected = CTLoss(cost="cosine")(critic(real), critic(fake))
    assert_allclose(CTLoss(critic=critic)(real, fake).item(), expected.item(), 1e-5)


def test_draws_compile_to_one_graph(framework, rng):
    inputs = [framework.to_tensor(rng.normal(size=shape)) for shape in ((7, 2), (7, 4, 2))]
    ct = framework.package.CTLoss()
    value, gradients = framework.differentiate(ct, *inputs, compiled=True)
    tensors = [torch.tensor(framework.to_numpy(x), requires_grad=True) for x in inputs]
    (expected := CTLoss()(*tensors)).backward()
    assert_allclose(value, expected.item(), 1e-4)
    assert_close(gradients[1], tensors[1].grad.numpy(), 1e-3)


@pytest.mark.parametrize("name", ["fake_weights", "real_labels", "real_condition"])
def test_metadata_that_would_be_ignored_is_rejected(name):
    with pytest.raises(ValueError, match=f"draw axis.*{name}"):
        CTLoss()(torch.randn(6), torch.randn(6, 4), **{name: torch.ones(6)})


@pytest.mark.parametrize("fake_shape", [(6, 4), (5, 4, 2), (6, 4, 3)])
def test_other_shapes_are_rejected(fake_shape):
    with pytest.raises(ValueError, match=r"\(N, K, \*sample\)"):
        CTLoss()(torch.randn(6, 2), torch.randn(fake_shape))


@pytest.mark.parametrize(
    ("width", "copies", "trains"), [(512, 1, False), (512, 2, True), (2, 1, True)]
)
def test_one_fake_for_each_distant_condition_raises(width, copies, trains):
    ct, condition = CTLoss(), torch.randn(64, width)
    metadata = {"real_condition": condition, "fake_condition": condition.repeat(copies, 1)}

    def compute_values():
        return [ct(torch.randn(64), torch.randn(64 * copies), **metadata) for _ in range(10)]

    if trains:
        assert torch.stack(compute_values()).isfinite().all()
    else:
        with pytest.raises(ValueError, match="2 samples for each label or condition"):
            compute_values()


def test_a_critic_may_read_distant_conditions_with_one_fake_for_each():
    game = CTGame(torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Linear(4, 1)), cost="cosine")
    metadata = dict.fromkeys(("real_condition", "fake_condition"), torch.randn(16, 512))
    values = [game.generator_loss(*torch.randn(2, 16, 2), **metadata) for _ in range(10)]
    assert torch.stack(values).isfinite().all()
