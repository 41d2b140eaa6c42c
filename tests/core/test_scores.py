"""The losses on scores and features, and an encoder's moments, against their formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from ct_plugins import CTSpec, GameSpec, NumpyCT
from ct_plugins.backends.numpy import NUMPY
from ct_plugins.config.training import CRITIC, GENERATOR, TrainingConfig
from ct_plugins.critic.output import CriticOutput
from ct_plugins.objective.feature_sets import compute_channel_moments
from ct_plugins.objective.metadata import SampleMetadata
from ct_plugins.training.game import Game
from ct_plugins.training.resolution import CriticRole
from ct_plugins.training.step import compute_loss

from .. import oracle

REAL, FAKE = np.random.default_rng(0).normal(size=(2, 9, 3))
A, B = REAL[:, :1], FAKE[:, :1]  # the scores


def compute_player_loss(player, **config):
    def run_critic(x, *_):
        return CriticOutput([x[:, :1]], [x])

    game = Game(NumpyCT(), -1, TrainingConfig(**config), CriticRole(True), run_critic)
    return compute_loss(game, player, REAL, FAKE, SampleMetadata()).loss


@pytest.mark.parametrize(
    ("name", "of_critic", "of_generator"),
    [
        ("bce", np.logaddexp(0, -A) + np.logaddexp(0, B), np.logaddexp(0, -B)),
        ("hinge", np.maximum(1 - A, 0) + np.maximum(1 + B, 0), -B),
        ("wasserstein", B - A, -B),
    ],
)
def test_the_gan_losses_on_scores(name, of_critic, of_generator):
    assert_allclose(compute_player_loss(CRITIC, critic_loss=name), of_critic.mean())
    both = compute_player_loss(GENERATOR, critic_loss=name, generator_loss=name, weight=0.5)
    assert_allclose(
        both - compute_player_loss(GENERATOR, critic_loss=name) / 2, of_generator.mean()
    )


def test_the_critic_maximises_mmd_apart_from_its_scores():
    def compute_kernel_mean(x, y):
        squared = cdist(oracle.normalize_rows(x), oracle.normalize_rows(y)) ** 2
        return np.mean([np.exp(-squared / 2.0**i) for i in range(-3, 2)])

    mmd = (
        compute_kernel_mean(REAL, REAL)
        + compute_kernel_mean(FAKE, FAKE)
        - 2 * compute_kernel_mean(REAL, FAKE)
    )
    assert_allclose(compute_player_loss(CRITIC, critic_loss="mmd"), -mmd)


@pytest.mark.parametrize("margin", [None, 0.7])
def test_the_gap_pairs_weighted_patch_scores_at_each_position(margin, rng):
    p, q = rng.random(9), rng.random(5)
    outputs = tuple(CriticOutput([x, x[:, :1]]) for x in (REAL, FAKE[:5]))
    game = Game(NumpyCT(CTSpec(game=GameSpec(transport=0, margin=0.7))), -1, role=CriticRole(True))
    players = [GENERATOR if margin is None else CRITIC, CRITIC]
    results = [
        compute_loss(game, x, REAL, FAKE[:5], SampleMetadata(p, q), outputs) for x in players
    ]
    actual = results[0].loss, results[1].statistics["gap"]
    pairs = np.outer(p / p.sum(), q / q.sum())
    gaps, sums = REAL[:, None] - FAKE[:5], REAL[:, None] + FAKE[:5]
    loss = np.tensordot(pairs, (gaps - (margin or 0)) ** 2)
    loss += 0.1 * (np.tensordot(pairs, sums) - margin) ** 2 if margin else 0
    loss *= 1 if margin else 0.4
    assert_allclose(actual, [(x.mean() + x[0]) / 2 for x in (loss, np.tensordot(pairs, gaps))])


def test_moments(rng):
    x = rng.normal(size=(4, 3, 5, 2))
    assert_allclose(compute_channel_moments(NUMPY, x, 1), [x.mean((2, 3)), x.std((2, 3))], 1e-5)
