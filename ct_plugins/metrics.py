"""Measures of sample quality, on NumPy arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .backends.ops import Array
from .evaluation.samples import match_layout, to_array
from .extras import require_modules

require_modules("tools", "scipy", "sklearn")

from scipy import linalg, special, stats
from sklearn.metrics import pairwise_distances_argmin_min, pairwise_distances_chunked
from sklearn.neighbors import NearestNeighbors

Network = Callable[[np.ndarray], Array]


def _to_matrix(x: Array, name: str, min_count: int = 1) -> np.ndarray:
    x = np.asarray(x, np.float64)
    if x.ndim == 0 or len(x) < min_count:
        raise ValueError(f"{name} needs at least {min_count} samples, but has shape {x.shape}.")
    if not np.isfinite(x).all():
        raise ValueError(f"{name} holds NaN or infinity. Check the data and the networks.")
    return x.reshape(len(x), -1)


def _to_matrices(real: Array, fake: Array, min_count: int) -> tuple[np.ndarray, np.ndarray]:
    a, b = _to_matrix(real, "real", min_count), _to_matrix(fake, "fake", min_count)
    if a.shape[1] != b.shape[1]:
        raise ValueError(
            f"real has {a.shape[1]} features and fake has {b.shape[1]}; they must match."
        )
    return a, b


def frechet_distance(real: Array, fake: Array) -> float:
    """Return the squared Frechet distance between Gaussians fitted to two sets of features.

    >>> round(frechet_distance([0.0, 2.0], [3.0, 5.0]), 6)
    9.0
    """
    a, b = _to_matrices(real, fake, 2)

    def factor_covariance(x: np.ndarray) -> np.ndarray:
        """Return R with R^T R the covariance, as narrow as the data allow."""
        x = (x - x.mean(0)) / np.sqrt(len(x) - 1)
        if len(x) <= x.shape[1]:
            return x
        values, vectors = linalg.eigh(x.T @ x, driver="evd")
        return (vectors * np.sqrt(values.clip(0))).T

    r, s = factor_covariance(a), factor_covariance(b)
    overlap = r @ s.T
    cross = np.sqrt(linalg.eigvalsh(overlap @ overlap.T).clip(0)).sum()
    return float(((a.mean(0) - b.mean(0)) ** 2).sum() + (r**2).sum() + (s**2).sum() - 2 * cross)


def inception_score(logits: Array, splits: int = 10) -> float:
    """Return exp(mean KL(p(class | sample) || p(class))) from a classifier's logits.

    That is averaged over `splits` random parts, or over as many as leave 100 samples in each.
    """
    p = special.softmax(_to_matrix(logits, "logits"), axis=1)
    p = p[np.random.RandomState(2020).permutation(len(p))]  # as torch-fidelity shuffles
    parts = np.array_split(p, max(1, min(splits, len(p) // 100)))
    return float(np.mean([np.exp(special.rel_entr(x, x.mean(0)).sum(1).mean()) for x in parts]))


class PrecisionRecall(NamedTuple):
    precision: float
    recall: float


def precision_recall(real: Array, fake: Array, neighbours: int = 3) -> PrecisionRecall:
    """Return the fraction of fake features on the real manifold, and of real ones on the fake.

    A set's manifold is the union of balls that reach each point's `neighbours`-th neighbour.
    """
    a, b = _to_matrices(real, fake, neighbours + 1)
    a, b = a - a.mean(0), b - a.mean(0)
    # A repeated row has a ball of radius 0, which must hold its copies despite rounding.
    real_radii, fake_radii = (
        NearestNeighbors(n_neighbors=neighbours).fit(x).kneighbors()[0][:, -1] ** 2
        + 1e-12 * (x**2).sum(1)
        for x in (a, b)
    )
    precise, recalled, start = np.zeros(len(b), bool), 0, 0
    for squared in pairwise_distances_chunked(a, b, working_memory=16, squared=True):
        precise |= (squared <= real_radii[start : start + len(squared), None]).any(0)
        recalled += (squared <= fake_radii).any(1).sum()
        start += len(squared)
    return PrecisionRecall(float(precise.mean()), float(recalled / len(a)))


class ModeScores(NamedTuple):
    modes: int  # how many modes hold a quarter of their true weight within 3 sd
    weight_error: float  # the total variation between true and generated mode weights
    on_mode: float  # the fraction of samples within 3 sd of a mode


@dataclass(frozen=True)
class Mixture:
    """A mixture of Gaussians with (K, D) `centres`, one `sd`, and `weights` (None is equal)."""

    centres: Array
    sd: float
    weights: Array = None

    @property
    def probabilities(self) -> np.ndarray:
        weights = np.ones(len(self.centres)) if self.weights is None else np.asarray(self.weights)
        return weights / weights.sum()

    def sample(self, count: int, rng: np.random.Generator | int | None = None) -> np.ndarray:
        """Draw (count, D) float32 points."""
        rng, centres = np.random.default_rng(rng), _to_matrix(self.centres, "centres")
        chosen = centres[rng.choice(len(centres), count, p=self.probabilities)]
        return rng.normal(chosen, self.sd).astype(np.float32)

    def width(self, fake: Array) -> float:
        """Return the modes' deviation over the true one, from the median distance to them."""
        centres, points = _to_matrices(self.centres, fake, 1)
        distance = pairwise_distances_argmin_min(points, centres)[1]
        return float(np.median(distance) / (self.sd * stats.chi.median(centres.shape[1])))

    def score(self, fake: Array) -> ModeScores:
        """Assign each sample to its nearest mode.

        "Within 3 sd" is a radius of 3 sd in two dimensions. In others it is the radius that holds
        the same 98.9% of a mode.
        """
        centres, points = _to_matrices(self.centres, fake, 1)
        nearest, distance = pairwise_distances_argmin_min(points, centres)
        close = distance < self.sd * stats.chi.ppf(stats.chi.cdf(3, 2), centres.shape[1])
        fractions = np.bincount(nearest, minlength=len(centres)) / len(points)
        close_fractions = np.bincount(nearest[close], minlength=len(centres)) / len(points)
        error = np.abs(fractions - self.probabilities).sum() / 2
        return ModeScores(
            int((close_fractions >= self.probabilities / 4).sum()),
            float(error),
            float(close.mean()),
        )


class QualityMeter:
    """Scores generated samples; both adapters' `SampleQuality` call it.

    Args:
        real: Real samples as an array, a data set or a loader, for "frechet", "precision" and
            "recall"; or a `Mixture`, for "modes", "weight_error" and "on_mode".
        features: Maps a NumPy batch of samples to features. None compares the samples themselves.
        classifier: Maps a NumPy batch of samples to logits, and adds "inception_score".
        batch_size: How many samples those two get at once.
    """

    def __init__(
        self,
        real: Array,
        features: Network | None = None,
        classifier: Network | None = None,
        batch_size: int = 250,
    ) -> None:
        self.features, self.classifier, self.batch_size = features, classifier, batch_size
        self.real = real if isinstance(real, Mixture) else to_array(real)
        self._real_features: np.ndarray | None = None

    def _apply_in_batches(self, network: Network | None, samples: Array) -> np.ndarray:
        if network is None:
            return samples
        starts = range(0, len(samples), self.batch_size)
        return np.concatenate(
            [np.asarray(network(samples[i : i + self.batch_size])) for i in starts]
        )

    def __call__(self, fake: Array) -> dict[str, float]:
        scores: dict[str, float]
        fake = to_array(fake)
        if isinstance(self.real, Mixture):
            scores = self.real.score(fake)._asdict()
        else:
            if self._real_features is None:  # now that the order of the channels is known
                real = match_layout(self.real, fake).astype(fake.dtype, copy=False)
                self._real_features = self._apply_in_batches(self.features, real)
            features = self._apply_in_batches(self.features, fake)
            scores = {"frechet": frechet_distance(self._real_features, features)}
            scores |= precision_recall(self._real_features, features)._asdict()
        if self.classifier is not None:
            scores["inception_score"] = inception_score(
                self._apply_in_batches(self.classifier, fake)
            )
        return scores
