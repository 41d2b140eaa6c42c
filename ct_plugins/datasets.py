"""Data for the examples and benchmarks. Images are (N, H, W, C) float32 in [-1, 1]."""

import gzip
import math
from pathlib import Path

import numpy as np

from .extras import require_modules
from .metrics import Mixture

require_modules("tools", "PIL")

from sklearn.datasets import load_digits
from tqdm import trange

from .evaluation.image_files import Directory, ImageFolder, StreamedImages

FASHION_MNIST = "/usr/share/datasets/fashion-mnist"  # Debian's dataset-fashion-mnist


def digits() -> tuple[np.ndarray, np.ndarray]:
    """Return scikit-learn's 1,797 digits, padded from 8 to 16 pixels, and their labels."""
    data = load_digits()
    images = np.pad(data.images.astype(np.float32), ((0,), (4,), (4,)))[..., None]
    return images / 8 - 1, data.target.astype(np.int64)


def fashion_mnist(
    folder: Directory = FASHION_MNIST, part: str = "train"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the "train" or "t10k" part, padded from 28 to 32 pixels, and its labels."""

    def read_idx(name: str, header: int) -> np.ndarray:
        path = Path(folder, f"{part}-{name}-ubyte.gz")
        if not path.is_file():
            raise FileNotFoundError(
                f"{path} is missing. Install Debian's dataset-fashion-mnist, or pass the directory "
                "that holds Fashion-MNIST's four .gz files."
            )
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    images = np.pad(read_idx("images-idx3", 16).reshape(-1, 28, 28, 1), ((0,), (2,), (2,), (0,)))
    return images / np.float32(127.5) - 1, read_idx("labels-idx1", 8).astype(np.int64)


def images(
    source: Directory,
    fashion_folder: Directory = FASHION_MNIST,
    size: int | None = None,
    max_bytes: float = math.inf,
) -> np.ndarray | StreamedImages:
    """Return "digits", "fashion", or a directory's images at `size` pixels, by default 32.

    A directory that needs more than `max_bytes` of memory stays on disk. The result then takes
    lists of indices only.
    """
    if source in ("digits", "fashion"):
        if size is not None:
            raise ValueError(f"{source!r} has a fixed size. Omit size={size}, or use a directory.")
        return (digits() if source == "digits" else fashion_mnist(fashion_folder))[0]
    streamed = StreamedImages(ImageFolder(source, size or 32))
    if 4 * math.prod(streamed.shape) > max_bytes:
        return streamed
    result = np.empty(streamed.shape, np.float32)
    for i in trange(len(result), desc="reading images"):
        result[i] = streamed.dataset[i]
    return result


def ring(first_weight: float = 1 / 8) -> Mixture:
    """Eight modes on a circle of radius 2; the other seven share the remaining weight."""
    angles = np.arange(8) * np.pi / 4
    centres = 2 * np.stack([np.cos(angles), np.sin(angles)], 1)
    return Mixture(centres, 0.05, [first_weight] + [(1 - first_weight) / 7] * 7)


def grid() -> Mixture:
    """Twenty-five equal modes, 2 apart."""
    return Mixture([(x, y) for x in range(-4, 5, 2) for y in range(-4, 5, 2)], 0.05)
