import numpy as np
import pytest
from numpy.testing import assert_allclose

from ct_plugins import CTSpec, NumpyCT, gaussian_ct, gaussian_plans, kl_difference, transport

SPECS = [CTSpec(0.3), CTSpec(0.3, navigator="pair", debias=False), CTSpec(navigator="fixed")]


@pytest.fixture(params=range(3))
def sets(request):
    rng = np.random.default_rng(request.param)
    n, m, d = rng.integers(3, 12, 3)
    return rng.normal(size=(n, d)), rng.normal(0.5, 2, (m, d)), rng.random(n), rng.random(m)


@pytest.mark.parametrize("spec", SPECS)
def test_order_does_not_matter_to_the_estimate(sets, spec, rng):
    real, fake, p, q = sets
    i, j = rng.permutation(len(real)), rng.permutation(len(fake))
    assert_allclose(
        NumpyCT(spec).estimate(real[i], fake[j], p[i], q[j]), NumpyCT(spec).estimate(*sets)
    )


@pytest.mark.parametrize("spec", SPECS)
def test_the_objective_is_invariant_to_a_joint_permutation(spec, rng):
    (real, fake), rows = rng.normal(size=(2, 9, 3)), rng.permutation(9)
    assert_allclose(NumpyCT(spec)(real[rows], fake[rows]), NumpyCT(spec)(real, fake))


def test_the_objective_ignores_the_units_of_each_column_and_of_the_condition(rng):
    (real, fake), condition = rng.normal(size=(2, 30, 3)), rng.normal(size=(30, 2))
    units, ct = np.array([1e-4, 1, 1e5]), NumpyCT()
    assert_allclose(ct(real * units + 7, fake * units + 7), ct(real, fake))
    plain, scaled = (
        ct(real, fake, real_condition=c, fake_condition=c)
        for c in (condition, condition * units[::2] - 3)
    )
    assert_allclose(scaled, plain)
    assert abs(plain - ct(real, fake)) > 1e-3


def test_pixels_are_not_scaled_one_by_one(rng):
    (real, fake), gains = rng.normal(size=(2, 30, 2, 2)), np.array([[1, 1], [1, 50]])
    assert_allclose(NumpyCT()(9 * real, 9 * fake), NumpyCT()(real, fake))
    assert abs(NumpyCT()(gains * real, gains * fake) - NumpyCT()(real, fake)) > 1e-3


def test_classes_are_conditions_that_lie_far_apart(rng):
    real, fake, labels = rng.normal(size=(200, 2)), rng.normal(size=(200, 2)), np.arange(200) % 2
    by_class = NumpyCT()(real, fake, real_labels=labels, fake_labels=labels)
    assert_allclose(
        NumpyCT()(real, fake, real_condition=labels, fake_condition=labels), by_class, atol=1e-4
    )


def test_one_real_point_and_two_fakes_give_the_energy_score():
    y, (a, b) = np.array([[0.0, 0]]), np.array([[3.0, 4], [0, 4]])
    assert_allclose(NumpyCT(CTSpec(cost="euclidean"))(y, [a, b]), (5 + 4 - 3) / 2)


def test_swapping_the_sets_swaps_the_directions(sets):
    real, fake, p, q = sets
    ct = NumpyCT(CTSpec(navigator="fixed"))
    one, other = ct.estimate(real, fake, p, q), ct.estimate(fake, real, q, p)
    assert_allclose([one.forward, one.backward], [other.backward, other.forward])


@pytest.mark.parametrize("spec", SPECS)
def test_zero_weight_equals_removal(sets, spec):
    real, fake, p, q = sets
    p[0] = q[-1] = 0
    real[0] = fake[-1] = 1e3  # padding may hold anything
    assert_allclose(NumpyCT(spec)(*sets), NumpyCT(spec)(real[1:], fake[:-1], p[1:], q[:-1]))


@pytest.mark.parametrize("spec", SPECS)
def test_a_duplicate_equals_a_doubled_weight(sets, spec):
    real, fake, _, _ = sets
    twice = NumpyCT(spec).estimate(np.vstack([real[:1], real]), np.vstack([fake[:1], fake]))
    p, q = (1.0 + (np.arange(len(x)) == 0) for x in (real, fake))
    assert_allclose(twice, NumpyCT(spec).estimate(real, fake, p, q))


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_default_plans_ignore_shift_and_scale(sets, scale):
    real, fake, _, _ = sets
    moved = NumpyCT().plans(scale * real + 7, scale * fake + 7)
    assert_allclose(moved, NumpyCT().plans(real, fake), atol=1e-8)


def test_debiasing_centres_the_loss_on_zero(rng):
    real, fake = rng.normal(size=(2, 200, 32, 2))
    ct = NumpyCT(CTSpec(cost="euclidean"), batch_dims=1)
    assert abs(ct(real, fake)) < 0.02 * ct.estimate(real, fake).total.mean()


@pytest.mark.parametrize(("theta", "phi"), [(0.0, 0.0), (-1.0, 0.5), (0.8, -0.7)])
def test_monte_carlo_converges_to_the_closed_form(theta, phi, rng):
    ct = NumpyCT(CTSpec(0.3, "sqeuclidean", "fixed", temperature=2 * np.exp(phi)), batch_dims=1)

    def compute_error(repeats, size):
        x, y = rng.normal(size=(2, repeats, size))
        estimates = np.array(ct.estimate(x, y * np.exp(theta / 2)))
        return np.sqrt(((estimates.T / gaussian_ct(theta, phi, 0.3) - 1) ** 2).mean())

    assert compute_error(2, 3000) < min(0.03, compute_error(20, 30) / 3)


def test_plans_match_the_closed_form(rng):
    theta, phi, x, y = 0.8, -0.7, rng.normal(size=100_000), rng.normal(size=100_000) * np.exp(0.4)
    for partners, plan in zip((y, x), gaussian_plans(theta, phi), strict=True):
        squared = (1.5 - partners)[None] ** 2
        pi = transport(squared, squared / (2 * np.exp(phi))).plans.forward[0]
        mean = pi @ partners
        assert_allclose(
            [mean, pi @ (partners - mean) ** 2], [1.5 * plan.slope, plan.variance], 0.02
        )


@pytest.mark.parametrize("theta", [-1.0, 0.5])
def test_kl_difference(theta):
    def compute_kl(variance, other):
        return (variance / other - 1 - np.log(variance / other)) / 2

    assert_allclose(
        kl_difference(theta), compute_kl(1, np.exp(theta)) - compute_kl(np.exp(theta), 1)
    )
