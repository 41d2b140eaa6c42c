"""Fitting and scoring one method on one task."""

import time
import warnings

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ..common import Settings
from .data import BRANCHES, MODE_DEVIATION, SQUARE, Rows, compute_modes, load_task
from .methods import METHODS

# The second and the second-last of 39 draws enclose a further one with probability 0.9.
TEST_DRAW_COUNT, VALIDATION_DRAW_COUNT = 39, 12
MAX_VALIDATION_COUNT = 300


def compute_crps(y: np.ndarray, draws: np.ndarray) -> float:
    """Return the unbiased estimate, averaged over rows and columns."""
    count = draws.shape[1]
    spread = np.abs(draws[:, None] - draws[:, :, None]).sum((1, 2)) / (count * (count - 1))
    return float(np.mean(np.abs(draws - y[:, None]).mean(1) - spread / 2))


def compute_interval_errors(y: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return each target's distance from the centre of its 90% interval, in half-widths."""
    low, high = np.sort(draws, 1)[:, [1, -2]].transpose(1, 0, 2)
    return np.abs(2 * y - low - high) / (high - low)


def score_method(
    task: str, directory: str, method: str, settings: Settings, seed: int, is_tuning: bool = False
) -> Settings:
    """Return the scores on the test rows or, if `is_tuning`, the CRPS on the validation rows."""
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    np.random.seed(seed)
    train, test = load_task(task, directory, seed)
    mean, scale = (Rows(*(f(a, 0) for a in train)) for f in (np.mean, np.std))
    train = Rows(*((a - m) / s for a, m, s in zip(train, mean, scale, strict=True)))
    order = np.random.permutation(len(train.x))
    count = min(len(order) // 7, MAX_VALIDATION_COUNT)
    validation, start = train.select(order[:count]), time.process_time()
    sample = METHODS[method][0](train.select(order[count:]), validation, **settings)
    seconds = time.process_time() - start
    if is_tuning:
        return {"CRPS": compute_crps(validation.y, sample(validation.x, VALIDATION_DRAW_COUNT))}

    draws = mean.y + scale.y * sample((test.x - mean.x) / scale.x, TEST_DRAW_COUNT)
    errors = compute_interval_errors(test.y, draws)
    scores = {"CRPS": compute_crps(test.y, draws), "coverage": float(np.mean(errors <= 1))}
    scores["seconds"] = seconds
    if method == "CT":  # split conformal prediction: scale the intervals on the validation rows
        held_out = compute_interval_errors(validation.y, sample(validation.x, TEST_DRAW_COUNT))
        factor = np.quantile(held_out, 0.9, method="weibull")
        scores["calibrated coverage"] = float(np.mean(errors <= factor))
    if task in (BRANCHES, SQUARE):
        offsets = draws[:, :, None] - compute_modes(task, test.x)[:, None]
        scores["between"] = float(
            np.mean(np.linalg.norm(offsets, axis=-1).min(-1) > 4 * MODE_DEVIATION)
        )
    return scores
