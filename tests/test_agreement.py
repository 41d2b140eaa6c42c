"""Each adapter against the float64 oracle, the NumPy core and the torch adapter."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ct_plugins import CTSpec, NumpyCT, transport
from ct_plugins.geometry.registry import NAVIGATORS

from . import oracle
from .frameworks import TorchFramework

COSTS = ["cosine", "euclidean", "sqeuclidean", "manhattan"]
NAVIGATOR_NAMES = ["scaled", "metric", "pair", "fixed", "lopsided"]


def to_float32(x):
    return np.asarray(x, np.float32)


def perturb_weights(spec, features, rng):
    start = NAVIGATORS[spec.navigator].initial(spec.navigator_options, features, rng)
    return {name: to_float32(w + 0.3 * rng.normal(size=w.shape)) for name, w in start.items()}


def assert_close(actual, expected, tolerance, scale=None):
    scale = np.abs(expected).max() if scale is None else scale
    assert_allclose(actual, expected, rtol=0, atol=tolerance * scale + 1e-7)


def check_against_oracle(
    framework, rng, spec, real, fake, kernel=None, p=None, q=None, labels=None, conditions=None
):
    weights = perturb_weights(spec, real.shape[1] if kernel is None else kernel.shape[1], rng)
    point = {"real": real, "fake": fake} | weights | ({} if kernel is None else {"critic": kernel})
    extra = (p, q, *(labels or (None, None)), *(conditions or ()))

    def compute_features(point):
        sets = {name: np.asarray(point[name], float) for name in ("real", "fake")}
        if kernel is not None:
            sets = {name: np.tanh(x @ point["critic"]) for name, x in sets.items()}
        return point | sets | {"p": p, "q": q}

    def create_loss(framework):
        critic = None if kernel is None else framework.create_critic(kernel)
        return framework.package.CTLoss.from_spec(spec, weights, critic=critic)

    problem = oracle.Problem(spec, compute_features(point), labels, conditions, kernel is not None)
    ct = create_loss(framework)
    expected = problem.estimate() | {"value": problem.objective()[0]}
    value, gradients = framework.compute_gradients(ct, real, fake, *extra)
    assert_close(value, expected["value"], 1e-5, expected["total"])

    features = (
        None if kernel is None else lambda x: to_float32(oracle.normalize_rows(np.tanh(x @ kernel)))
    )
    on_numpy = NumpyCT(spec, weights, features)
    assert_close(on_numpy(real, fake, *extra), expected["value"], 1e-5, expected["total"])

    def compute_estimate_and_plans(loss, real, fake):
        return loss.estimate(real, fake, *extra), loss.plans(real, fake, *extra)

    for (estimate, plans), read in (
        (framework.run(partial(compute_estimate_and_plans, ct), real, fake), framework.to_numpy),
        (compute_estimate_and_plans(on_numpy, real, fake), np.asarray),
    ):
        for name, part in estimate._asdict().items():
            assert_allclose(read(part), expected[name], rtol=1e-5)
        for plan, true_plan in zip(plans, expected["plans"], strict=True):
            assert_close(read(plan), true_plan, 1e-4)

    on_torch = TorchFramework().compute_gradients(
        create_loss(TorchFramework()), real, fake, *extra
    )[1]
    largest = max(np.abs(g).max() for g in on_torch.values())
    assert gradients.keys() == point.keys()
    for name, gradient in gradients.items():
        scale = max(np.abs(gradient).max(), 0.01 * largest)
        assert_close(gradient, on_torch[name], 1e-4, scale)
        direction = rng.normal(size=gradient.shape)
        up, down = (
            problem.objective(compute_features(point | {name: point[name] + e * direction}))[1]
            for e in (1e-6, -1e-6)
        )
        assert_close(
            (gradient * direction).sum(),
            (up - down) / 2e-6,
            1e-4,
            scale * np.linalg.norm(direction),
        )


@pytest.mark.parametrize("navigator", NAVIGATOR_NAMES)
@pytest.mark.parametrize("cost", COSTS)
def test_values_and_gradients_through_a_critic(framework, rng, cost, navigator):
    # Each cost meets each rho, and so does each navigator.
    rho = [0, 0.3, 0.5, 1][(COSTS.index(cost) + NAVIGATOR_NAMES.index(navigator)) % 4]
    spec = CTSpec(rho, cost, navigator, temperature=0.7, hidden=(4,))
    real, fake = to_float32(rng.normal(size=(6, 3))), to_float32(rng.normal(0.5, 1.5, size=(5, 3)))
    check_against_oracle(framework, rng, spec, real, fake, to_float32(rng.normal(size=(3, 4))))


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("cost", [None, *COSTS])
def test_values_and_gradients_on_raw_data(framework, rng, cost, paper):
    spec = CTSpec(0.3, cost, "pair" if paper else "scaled", not paper, hidden=(4,), paper=paper)
    real, fake = to_float32(rng.normal(size=(6, 4))), to_float32(rng.normal(0.5, 1.5, size=(5, 4)))
    check_against_oracle(framework, rng, spec, real, fake)


@pytest.mark.parametrize("rho", [0, 0.3, 1])
@pytest.mark.parametrize("cost", [None, "euclidean"])
@pytest.mark.parametrize("tiled", [False, True])
def test_the_closed_form_for_sets_of_one_size(framework, rng, request, tiled, cost, rho):
    if tiled:
        request.getfixturevalue("small_tiles")
    real, fake = rng.normal(size=(7, 4)), rng.normal(0.5, 1.5, size=(7, 4))
    real[:, 2], real[:, 3], fake[:, 2:] = 3, real[:, 3] > 0, fake[:, 2:] / 10 + [3, 0]
    real[:, 0], fake[:, 0] = 20 * real[:, 0], 20 * fake[:, 0]
    check_against_oracle(framework, rng, CTSpec(rho, cost), to_float32(real), to_float32(fake))


@pytest.mark.parametrize(
    ("metadata", "navigator", "tiled"),
    [
        ("labels", "scaled", False),
        ("conditions", "scaled", False),
        ("labels conditions", "scaled", True),
        ("labels conditions", "pair", False),
    ],
)
def test_aligned_metadata(framework, rng, request, metadata, navigator, tiled):
    if tiled:
        request.getfixturevalue("small_tiles")
    real, fake, condition = to_float32(rng.normal(size=(3, 17, 2)))
    both = {"labels": np.array([3, 4, *rng.integers(0, 3, 15)]), "conditions": condition}
    extra = {name: (both[name],) * 2 for name in metadata.split()}
    check_against_oracle(
        framework, rng, CTSpec(0.3, None, navigator, hidden=(4,)), real, fake, **extra
    )


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize(("navigator", "tiled"), [("scaled", False), ("pair", True)])
def test_conditions(framework, rng, request, navigator, tiled, copies):
    if tiled:
        request.getfixturevalue("small_tiles")
    real, fake = to_float32(rng.normal(size=(17, 2))), to_float32(rng.normal(size=(17 * copies, 2)))
    condition = to_float32(rng.normal(size=(17, 2)) * [1, 1000])
    condition[1] = condition[0]
    conditions = condition, rng.permutation(np.tile(condition, (copies, 1)))
    check_against_oracle(
        framework, rng, CTSpec(navigator=navigator, hidden=(4,)), real, fake, conditions=conditions
    )


@pytest.mark.parametrize("extras", ["none", "weights and labels"])
@pytest.mark.parametrize(
    ("navigator", "cost"),
    [("scaled", None), ("metric", None), ("pair", "sqeuclidean"), ("lopsided", "manhattan")],
)
@pytest.mark.parametrize("tiled", [False, True])
def test_ragged_tiles_weights_and_labels(framework, rng, request, tiled, navigator, cost, extras):
    if tiled:
        request.getfixturevalue("small_tiles")
    real, fake = to_float32(rng.normal(size=(19, 2))), to_float32(rng.normal(0.5, 1, size=(17, 2)))
    extra = {}
    if extras != "none":  # classes 0 and 4 are each missing on one side, and class 3 is one point
        labels = ([0, 0, 3, *rng.integers(1, 3, 16)], [4, 4, 3, *rng.integers(1, 3, 14)])
        p = to_float32(rng.random(19) * (np.arange(19) % 5 != 4))
        extra = {"p": p, "q": to_float32(rng.random(17)), "labels": tuple(map(np.array, labels))}
    check_against_oracle(
        framework, rng, CTSpec(0.3, cost, navigator, hidden=(4,)), real, fake, **extra
    )


@pytest.mark.parametrize("tiled", [False, True])
def test_gradient_of_point_weights(framework, rng, request, tiled):
    if tiled:
        request.getfixturevalue("small_tiles")
    real, fake = to_float32(rng.normal(size=(19, 2))), to_float32(rng.normal(size=(17, 2)))
    p, q, ct = rng.random(19) + 0.1, rng.random(17) + 0.1, framework.package.CTLoss(rho=0.3)
    _, actual = framework.differentiate(
        lambda p, q: ct.terms(real, fake, p, q).value,
        framework.to_tensor(p),
        framework.to_tensor(q),
    )
    directions = rng.normal(size=19), rng.normal(size=17)
    point = {"real": real, "fake": fake, "p": p, "q": q}
    up, down = (
        oracle.Problem(ct.spec, point).objective(
            point | {"p": p + e * directions[0], "q": q + e * directions[1]}
        )
        for e in (1e-6, -1e-6)
    )
    gradient = sum(g @ direction for g, direction in zip(actual, directions, strict=True))
    assert_allclose(gradient, (up[1] - down[1]) / 2e-6, rtol=1e-3)


@pytest.mark.parametrize("tiled", [False, True])
def test_leading_axes_are_separate_problems(framework, rng, request, tiled):
    if tiled:
        request.getfixturevalue("small_tiles")
    real = to_float32(rng.normal(size=(2, 3, 18, 2)))
    fake = to_float32(rng.normal(size=(2, 3, 17, 2)))
    p = to_float32(rng.random((2, 3, 18)))
    batched, one = framework.package.CTLoss(batch_dims=2), NumpyCT()
    indices = list(np.ndindex(2, 3))
    totals = framework.to_numpy(framework.run(batched.estimate, real, fake, p).total)
    assert_allclose(
        totals.ravel(), [one.estimate(real[i], fake[i], p[i]).total for i in indices], 1e-5
    )
    value, gradients = framework.compute_gradients(batched, real, fake, p)
    assert_allclose(value, np.mean([one(real[i], fake[i], p[i]) for i in indices]), atol=1e-5)
    alone = framework.compute_gradients(
        framework.package.CTLoss(), real[1, 2], fake[1, 2], p[1, 2]
    )[1]
    assert_close(6 * gradients["fake"][1, 2], alone["fake"], 1e-4)


@pytest.mark.parametrize("problems", [(3,), (1, 3)])
def test_scanning_over_large_problems(framework, rng, request, problems):
    real, fake = to_float32(rng.normal(size=(2, *problems, 18, 2)))
    labels = rng.integers(0, 4, (*problems, 18))
    ct = framework.package.CTLoss(batch_dims=len(problems))
    expected, expected_gradients = framework.compute_gradients(
        ct, real, fake, None, None, labels, labels
    )
    request.getfixturevalue("small_tiles")
    value, gradients = framework.compute_gradients(ct, real, fake, None, None, labels, labels)
    assert_allclose(value, expected, atol=1e-5)
    assert_close(gradients["fake"], expected_gradients["fake"], 1e-4)


def test_a_batch_large_enough_for_every_fast_path(framework, rng):
    real, fake = to_float32(rng.normal(size=(2, 150, 80)))
    ct, unit_weights = (
        framework.package.CTLoss(),
        np.ones(150, np.float32),
    )  # weights take the general path
    (value, (gradient,)), (expected, (expected_gradient,)) = (
        framework.differentiate(
            lambda fake, p=p: ct.terms(real, fake, p).value,
            framework.to_tensor(fake),
            compiled=framework.compiles_by_default and p is None,
        )
        for p in (None, unit_weights)
    )
    assert_allclose([value, expected], NumpyCT()(real, fake.astype(float)), atol=1e-5)
    assert_close(gradient, expected_gradient, 1e-3)


def test_matrix_level_function(framework, rng):
    cost, navigator = rng.random((2, 4, 3)), rng.normal(size=(2, 4, 3))
    p, q, mask = rng.random((2, 4)), np.array([1.0, 0, 3]), rng.random((2, 4, 3)) > 0.3
    mask[0, 1] = False
    on_framework = framework.package.transport(
        *map(framework.to_tensor, (cost, navigator)), p, q, rho=0.3, mask=mask
    )
    on_numpy = transport(cost, navigator, p, q, rho=0.3, mask=mask)
    for n in range(2):
        c, forward_plan, backward_plan = oracle.compute_plans(
            p[n], q, lambda i, j, n=n: cost[n, i, j],
            lambda i, j, n=n: navigator[n, i, j], [1], lambda i, j, n=n: mask[n, i, j],
        )  # fmt: skip
        forward = np.average((c * forward_plan).sum(1), weights=p[n] * (forward_plan.sum(1) > 0))
        backward = np.average((c * backward_plan).sum(0), weights=q * (backward_plan.sum(0) > 0))
        for result, read in ((on_framework, framework.to_numpy), (on_numpy, np.asarray)):
            assert_allclose(read(result.total)[n], 0.3 * forward + 0.7 * backward, rtol=1e-5)
            assert_allclose(read(result.plans.forward)[n], forward_plan, atol=1e-6)
            assert_allclose(read(result.plans.backward)[n], backward_plan, atol=1e-6)


def test_own_cost_and_navigator_functions(framework, rng, small_tiles):
    real, fake = to_float32(rng.normal(size=(20, 2))), to_float32(rng.normal(size=(18, 2)))
    custom = framework.package.CTLoss(
        cost=lambda a, b: sum(abs(a[:, None, f] - b[None, :, f]) for f in range(2)),
        navigator=lambda a, b: sum((a[:, None, f] - b[None, :, f]) ** 2 for f in range(2)),
    )
    registered = framework.package.CTLoss(
        cost="manhattan", navigator=framework.package.FixedNavigator(1.0)
    )
    (value, actual), (expected_value, expected) = (
        framework.compute_gradients(ct, real, fake) for ct in (custom, registered)
    )
    assert_allclose(value, expected_value, atol=1e-5)
    assert_close(actual["fake"], expected["fake"], 1e-4)


@pytest.mark.parametrize("navigator", ["metric", "pair"])
def test_a_spec_file_moves_between_frameworks(framework, rng, navigator):
    spec = CTSpec(0.3, navigator=navigator, hidden=(4, 3))
    real, fake = to_float32(rng.normal(size=(6, 3))), to_float32(rng.normal(size=(5, 3)))
    first = NumpyCT(spec, perturb_weights(spec, 3, rng))
    first.save_spec("a.json")
    second = framework.package.CTLoss.from_spec("a.json")
    expected = first.estimate(real, fake).total
    assert_allclose(
        framework.to_numpy(framework.run(second.estimate, real, fake).total), expected, rtol=1e-5
    )
    second.save_spec("b.json")
    third = TorchFramework().package.CTLoss.from_spec("b.json")
    assert third.spec == spec
    assert_allclose(third.estimate(real, fake).total.item(), expected, rtol=1e-5)


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("navigator", ["scaled", "metric", "pair"])
def test_compiled_equals_eager(framework, rng, request, navigator, tiled):
    if tiled:
        request.getfixturevalue("small_tiles")
    spec = CTSpec(navigator=navigator, hidden=(4,), debias=navigator != "pair")
    ct = framework.package.CTLoss.from_spec(spec, perturb_weights(spec, 3, rng))
    real, fake, p = (framework.to_tensor(rng.random(shape)) for shape in ((19, 3), (17, 3), (19,)))
    if navigator == "scaled":
        real, p = real[:17], None

    def compute_loss(real, fake):
        return ct.terms(real, fake, p).value

    compiled, eager = (
        framework.differentiate(compute_loss, real, fake, compiled=c) for c in (True, False)
    )
    assert_allclose(compiled[0], eager[0], atol=1e-5)
    for actual, expected in zip(compiled[1], eager[1], strict=True):
        assert_close(actual, expected, 1e-4)


def test_points_closer_than_the_rounding_error_have_bounded_gradients(framework, rng):
    """A distance has a derivative of at most 1, however its square is rounded."""
    real = to_float32(rng.normal(size=(200, 1)))
    fake = to_float32(1.3 + 3e-4 * rng.normal(size=(400, 1)))
    ct = framework.package.CTLoss(cost="euclidean", navigator=framework.package.ScaledNavigator(0))
    gradient = framework.differentiate(
        lambda x: ct.terms(real, x).value,
        framework.to_tensor(fake),
        compiled=framework.compiles_by_default,
    )[1][0]
    assert 0.5 < np.abs(gradient).max() * len(fake) < 2
