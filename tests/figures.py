"""Checking that a saved plot or image grid shows data."""

from pathlib import Path

import numpy as np
from PIL import Image


def shows_data(axes):
    """Return whether the axes have a finite point in view, a filled shape or a varying image."""
    points = [line.get_xydata() for line in axes.lines]
    points += [patch.get_path().vertices for patch in axes.patches]
    has_point = any(
        axes.viewLim.contains(*point) for xy in points for point in xy if np.isfinite(point).all()
    )
    return has_point or any(np.ptp(image.get_array()) > 0 for image in axes.images)


def has_content(path, figures):
    """`figures` maps the path of each saved Matplotlib figure to it. Other files are grids."""
    pixels = np.asarray(Image.open(path).convert("L"))
    if (figure := figures.get(Path(path).resolve())) is None:
        return len(np.unique(pixels)) > 8  # blank tiles and their borders have two values
    panels = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    return bool(panels) and all(map(shows_data, panels))
