"""Reading a directory of image files."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

IMAGE_EXTENSIONS = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".webp", ".avif", ".heic"),
    *(".tif", ".tiff", ".gif", ".tga", ".ppm", ".pgm", ".pbm", ".pnm"),
}
Directory = str | os.PathLike[str]


class ImageFolder:
    """Every image under a directory, EXIF-rotated, cropped to a centred square and in colour.

    Symlinks are followed. Hidden files and other extensions are skipped.
    Transparent parts become white.
    """

    def __init__(self, folder: Directory, size: int = 32) -> None:
        self.size = size
        self.paths: list[Path] = []
        visited = set()
        for root, directories, names in os.walk(folder, followlinks=True):
            if (real_path := os.path.realpath(root)) in visited:  # a symlink to a visited directory
                directories.clear()
                continue
            visited.add(real_path)
            directories[:] = sorted(name for name in directories if not name.startswith("."))
            visible = (Path(root, name) for name in names if not name.startswith("."))
            self.paths += [path for path in visible if path.suffix.lower() in IMAGE_EXTENSIONS]
        self.paths.sort()
        if not self.paths:
            raise FileNotFoundError(
                f"There are no images under {folder}. Extensions: {sorted(IMAGE_EXTENSIONS)}."
            )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        path = self.paths[index]
        try:
            with Image.open(path) as file:
                image = _convert_to_8_bit(ImageOps.exif_transpose(file), file.format)
        except (OSError, ValueError) as error:
            raise OSError(
                f"{path} is not a readable image. Remove or replace it: {error}"
            ) from error
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        square = ImageOps.fit(image.convert("RGB"), (self.size, self.size))
        return np.asarray(square, np.float32) / 127.5 - 1


class StreamedImages:
    """An `ImageFolder` as an (N, H, W, C) array whose batches are read from disk."""

    def __init__(self, dataset: ImageFolder) -> None:
        self.dataset, self.shape = dataset, (len(dataset), dataset.size, dataset.size, 3)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, indices: Sequence[int]) -> np.ndarray:
        with ThreadPoolExecutor() as pool:  # Pillow decodes without the GIL
            return np.stack(list(pool.map(self.dataset.__getitem__, indices)))


def _convert_to_8_bit(image: Image.Image, file_format: str | None) -> Image.Image:
    """Scale grey images of more than 8 bits, which convert() would clip."""
    if image.mode[0] not in "IF":
        return image
    values = np.asarray(image)
    if image.mode == "I" and file_format not in ("PPM", "PNG"):  # those hold 16 bits at most
        raise ValueError("32-bit integers do not say which value is white. Save it with 8 or 16.")
    intensities = values / (1 if image.mode == "F" else 65535)
    if not 0 <= intensities.min() <= intensities.max() <= 1:
        raise ValueError(
            f"its floats run from {values.min()} to {values.max()}, not within 0 to 1."
        )
    return Image.fromarray((255 * intensities).round().astype(np.uint8))
