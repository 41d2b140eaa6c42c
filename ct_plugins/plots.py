"""Plots of samples, plans and costs. Each function writes one file, and opens no window."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from .backends.ops import Array
from .extras import require_modules

require_modules("tools", "matplotlib")

from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import imsave

File = str | os.PathLike[str]


def _create_parent(path: File) -> File:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return path


def _create_panels(
    titles: Sequence[str],
    columns: int | None = None,
) -> tuple[Figure, np.ndarray]:
    columns = columns or len(titles)
    rows = -(-len(titles) // columns)
    figure = Figure((max(3 * columns, 5), 3.1 * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for ax, title in zip(axes, titles, strict=False):
        ax.set_title(title, fontsize=10, parse_math=False)
    for ax in axes[len(titles) :]:
        ax.remove()
    return figure, axes


def image_grid(
    images: Array, columns: int = 10, value_range: tuple[float, float] = (-1.0, 1.0)
) -> np.ndarray:
    """Tile grey or color images, with the channels first or last, into one RGB image in [0, 1]."""
    x = np.asarray(images, np.float32)
    x = x[..., None] if x.ndim == 3 else x
    if x.ndim != 4 or not {x.shape[1], x.shape[3]} & {1, 3}:
        raise ValueError(f"A grid needs images with 1 or 3 channels, but got shape {x.shape}.")
    x = x if x.shape[3] in (1, 3) else np.moveaxis(x, 1, 3)
    x = ((x - value_range[0]) / (value_range[1] - value_range[0])).clip(0, 1)
    x = np.pad(x, ((0, -len(x) % columns), (0, 1), (0, 1), (0, 0)), constant_values=0.25)
    grid = np.vstack([np.hstack(row) for row in x.reshape(-1, columns, *x.shape[1:])])
    return np.broadcast_to(grid, (*grid.shape[:2], 3))


def save_grid(
    images: Array, path: File, columns: int = 10, value_range: tuple[float, float] = (-1.0, 1.0)
) -> None:
    """Write `image_grid`, enlarged if the images are tiny."""
    grid = image_grid(images, columns, value_range)
    zoom = max(1, 660 // grid.shape[1])
    imsave(_create_parent(path), grid.repeat(zoom, 0).repeat(zoom, 1))


def save_samples(
    real: Array, fakes: Mapping[str, Array], path: File, columns: int | None = None
) -> None:
    """Draw each named set over the real one: histograms in one dimension, else the first two.

    `real` may also map the same names to one real set each.
    """
    figure, axes = _create_panels(list(fakes), columns)
    for ax, (name, fake) in zip(axes, fakes.items(), strict=False):
        sets = (real[name] if isinstance(real, Mapping) else real, fake)
        a, b = (np.asarray(x).reshape(len(x), -1) for x in sets)
        margin = 0.2 * np.ptp(a, 0)
        limits = np.stack([a.min(0) - margin, a.max(0) + margin], 1)
        for x, color in ((a, "0.7"), (b, "C0")):
            if a.shape[1] == 1:
                ax.hist(
                    x[:, 0],
                    70,
                    range=limits[0],
                    density=True,
                    color=color,
                    alpha=0.7,
                    histtype="stepfilled",
                )
            else:
                ax.plot(x[:, 0], x[:, 1], ".", markersize=1.5, color=color)
                ax.set(xlim=limits[0], ylim=limits[1])
    figure.savefig(_create_parent(path))


def save_plans(plans: Sequence[Array], path: File) -> None:
    """Draw the two (N, M) plans of `plans(real, fake)`."""
    figure, axes = _create_panels(["forward: real to fake", "backward: fake to real"])
    for ax, plan in zip(axes, plans, strict=True):
        image = ax.imshow(
            np.asarray(plan), norm=PowerNorm(0.5), aspect="auto", interpolation_stage="data"
        )
        ax.set(xlabel="fake point", ylabel="real point")
        figure.colorbar(image)
    figure.savefig(_create_parent(path))


def save_curves(curves: Mapping[str, Array], path: File, title: str, unit: str = "epoch") -> None:
    """Draw named values over time."""
    figure, (ax,) = _create_panels([title])
    for label, values in curves.items():
        ax.plot(np.arange(1, len(values) + 1), values, label=label)
    ax.set_xlabel(unit, parse_math=False)
    for text in ax.legend().get_texts():
        text.set_parse_math(False)
    figure.savefig(_create_parent(path))


def save_costs(forward: Array, backward: Array, path: File, unit: str = "epoch") -> None:
    """Draw the two cost curves."""
    curves = {"forward (covers)": forward, "backward (seeks)": backward}
    save_curves(curves, path, "transport cost", unit)
