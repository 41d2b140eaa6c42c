"""When the fakes follow the data, the expected gradient is zero. The published one's is not.

Each case draws thousands of independent batches, and differentiates a shift and a stretch of each
fake column. A gradient counts as zero within four standard errors.
"""

from itertools import product

import numpy as np
import pytest
import torch

from torchgan_ct import CTLoss, PairNavigator

LIMIT = 4


def sample_skewed(rng, *shape):
    return np.stack([rng.exponential(size=shape), 30 * rng.normal(size=shape)], -1)


def sample_flags(rng, *shape):
    return (rng.random((*shape, 2)) < [0.05, 0.3]).astype(float)


def sample_one_hot(rng, *shape):
    return np.eye(3)[rng.choice(3, shape, p=[0.7, 0.2, 0.1])]


def create_plain_case(n, m=None, data=sample_skewed):
    return lambda rng, count: (data(rng, count, n), data(rng, count, m or n), {})


def sample_weighted_case(rng, count):
    metadata = {
        "real_weights": np.array([5, 1, 0, 2, 1.0]),
        "fake_weights": np.array([1, 0, 3, 1, 9, 2.0]),
    }
    return sample_skewed(rng, count, 5), sample_skewed(rng, count, 6), metadata


def create_labelled_case(real_labels, fake_labels):
    def sample_case(rng, count):
        a, b = np.array(real_labels), np.array(fake_labels)
        real, fake = (
            sample_skewed(rng, count, len(x)) * (1 + x[:, None]) + x[:, None] for x in (a, b)
        )
        return real, fake, {"real_labels": a, "fake_labels": b}

    return sample_case


def create_conditional_case(copies):
    def sample_case(rng, count):
        condition = rng.normal(size=(count, 5, 1))
        repeated = condition.repeat(copies, 1)
        real, fake = (
            np.sin(3 * x) + np.exp(x) * sample_skewed(rng, *x.shape[:2])
            for x in (condition, repeated)
        )
        return real, fake, {"real_condition": condition, "fake_condition": repeated}

    return sample_case


CASES = {
    "batch 2": create_plain_case(2),
    "batch 3": create_plain_case(3),
    "batch 64": create_plain_case(64),
    "more real points": create_plain_case(7, 3),
    "more fakes": create_plain_case(3, 4),
    "twice the fakes": create_plain_case(2, 5),
    "weights": sample_weighted_case,
    "classes of one, with two fakes": create_labelled_case([0, 1, 2], [0, 0, 1, 1, 2, 2]),
    "uneven classes": create_labelled_case([0, 0, 0, 0, 0, 1, 2, 3], [0, 0, 1, 1, 1, 2, 4]),
    "conditions, one fake": create_conditional_case(1),
    "conditions, two fakes": create_conditional_case(2),
    "flags": create_plain_case(8, data=sample_flags),
    "flags, unequal sizes": create_plain_case(8, 5, sample_flags),
    "one-hot rows": create_plain_case(4, data=sample_one_hot),
}


def compute_max_z_score(case, **settings):
    """Return the largest mean gradient, in its standard errors."""
    torch.manual_seed(0)
    real, fake, metadata = CASES[case](np.random.default_rng(0), 400 if "64" in case else 6000)
    fake = torch.tensor(fake, requires_grad=True)
    CTLoss(batch_dims=1, **settings)(torch.tensor(real), fake, **metadata).backward()
    gradients = torch.cat([fake.grad.sum(1), (fake.grad * fake.detach()).sum(1)], 1)
    assert gradients.std(0).min() > 0
    return (gradients.mean(0) / gradients.std(0)).abs().max().item() * len(gradients) ** 0.5


@pytest.mark.parametrize("rho", [0, 0.5, 1])
@pytest.mark.parametrize("case", CASES)
def test_the_true_distribution_is_stationary(case, rho):
    assert compute_max_z_score(case, rho=rho) < LIMIT


@pytest.mark.parametrize("case", ["batch 3", "weights"])
@pytest.mark.parametrize(
    ("cost", "navigator"),
    list(
        product(
            ["cosine", "euclidean", "sqeuclidean", "manhattan"],
            ["scaled", "metric", "pair", "fixed", "lopsided"],
        )
    ),
)
def test_with_every_cost_and_navigator(cost, navigator, case):
    navigator = PairNavigator(hidden=(4,)) if navigator == "pair" else navigator
    assert compute_max_z_score(case, rho=0.3, cost=cost, navigator=navigator) < LIMIT


@pytest.mark.parametrize("case", CASES)
def test_the_published_estimator_fails_that_test(case):
    assert compute_max_z_score(case, paper=True, navigator=PairNavigator(hidden=(4,))) > LIMIT


@pytest.mark.parametrize("case", ["batch 3", "weights", "conditions, two fakes"])
def test_a_wrong_variance_is_not_stationary(case, monkeypatch):
    real, fake, metadata = CASES[case](np.random.default_rng(0), 6000)
    monkeypatch.setitem(CASES, case, lambda *_: (real, 1.2 * fake, metadata))
    assert compute_max_z_score(case) > LIMIT


def test_real_weights_that_follow_the_data_set_the_target():
    """Weights e^x map N(0, 1) to N(1, 1), also if the fakes have the same weights."""
    real, noise = torch.randn(2, 200, 128, 1, generator=torch.Generator().manual_seed(0))
    weights, ct = real[..., 0].exp(), CTLoss(batch_dims=1)

    def compute_descent_direction(mean, fake_weights):
        mean = torch.tensor(mean, requires_grad=True)
        return -torch.autograd.grad(ct(real, mean + noise, weights, fake_weights), mean)[0]

    assert all(
        compute_descent_direction(0.85, q) > 0 > compute_descent_direction(1.1, q)
        for q in (None, weights)
    )
