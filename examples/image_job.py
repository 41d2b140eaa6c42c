"""The options and the data that train_torchgan.py and train_keras.py share."""

import argparse
from typing import NamedTuple

import numpy as np

from ct_plugins import datasets

MAX_AUGMENTED_COUNT = 5000  # a discriminator memorises a directory with fewer images
MAX_BYTES = 2e9  # a larger directory is read from disk


class Data(NamedTuple):
    """The (N, H, W, C) images, and the quality metric's subset, sample count and pixel stride."""

    images: np.ndarray | datasets.StreamedImages
    reference: np.ndarray
    sample_count: int
    stride: int
    augments: bool


def create_parser(description: str, output_directory: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add, flag = parser.add_argument, argparse.BooleanOptionalAction
    add("--data", default="digits", help="digits, fashion, or a directory of images")
    add("--size", type=int, choices=[32, 64, 128, 256], help="for a directory: 32 by default")
    add("--width", type=int, default=16, help="channels at the highest resolution")
    add(
        "--encoder",
        nargs="?",
        const="timm/resnet18.a1_in1k",
        help="add a pretrained timm model from Hugging Face: %(const)s by default",
    )
    add("--augment", action=flag, help=f"default: a directory of {MAX_AUGMENTED_COUNT} or fewer")
    add("--mixed-precision", action=flag, help="default: on a GPU")
    add("--batch", type=int, default=64)
    add("--epochs", type=int, default=15)
    add("--steps", type=int, default=400, help="batches in an epoch")
    add("--fashion-folder", default=datasets.FASHION_MNIST)
    add("--out", default=output_directory)
    return parser


def load_data(options: argparse.Namespace) -> Data:
    images = datasets.images(options.data, options.fashion_folder, options.size, MAX_BYTES)
    count, side = images.shape[:2]
    augments = options.augment
    if augments is None:
        augments = options.data != "digits" and count <= MAX_AUGMENTED_COUNT
    print(
        f"Training on {count} images of {side} x {side} pixels, "
        f"{'with' if augments else 'without'} augmentation. --size sets the size for a directory."
    )
    sample_count = 64_000 // max(side, 64)
    indices = np.random.default_rng(0).permutation(count)[:sample_count]
    return Data(images, images[indices], sample_count, max(1, side // 32), augments)
