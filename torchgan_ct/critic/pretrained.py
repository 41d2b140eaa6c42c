"""What a timm, torchvision or transformers model expects of its input."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ct_plugins.backends.torch import TORCH

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MIN_IMAGE_SIZE = 32  # a convolutional encoder halves the resolution five times
PROBE_SIZES = (MIN_IMAGE_SIZE, 64, 96, 128)


@dataclass(frozen=True)
class Preprocessing:
    """Each channel's mean and deviation on a scale of [0, 1], and the image size.

    Attributes:
        size: None keeps the images' own.
        has_fixed_size: Whether the model accepts only that size.
        min_size: The side to which smaller images are enlarged, if `size` is None.
        is_bgr: Whether the model takes the channels in reverse order.
    """

    size: tuple[int, ...] | None
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    has_fixed_size: bool = False
    min_size: int = MIN_IMAGE_SIZE
    is_bgr: bool = False

    @classmethod
    def from_model(cls, net: nn.Module) -> "Preprocessing | None":
        """Return what `net` was trained with, or None if it is not a library's encoder."""
        layers = [m for m in net.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
        outputs = [getattr(m, "out_channels", None) or m.out_features for m in layers]
        if not layers or outputs[-1] == 1:  # one output makes it a discriminator
            return None
        result = _inspect_timm(net) or _inspect_transformers(net) or _inspect_torchvision(net)
        first = next((m for m in layers if isinstance(m, nn.Conv2d)), None)
        if result is None or first is None or first.in_channels == len(result.mean):
            return result
        mean, std = ((sum(x) / len(x),) * first.in_channels for x in (result.mean, result.std))
        return replace(result, mean=mean, std=std)

    def with_size(self, side: int | None) -> "Preprocessing":
        """Set the image size, unless the model's is fixed. None keeps the images' own."""
        return self if self.has_fixed_size else replace(self, size=side and (side, side))  # type: ignore[arg-type]

    def fit_to_model(self, net: nn.Module) -> "Preprocessing":
        """Find the smallest size that `net`, in eval mode, runs on. Models do not declare it."""
        weight = next(net.parameters())
        for side in () if self.has_fixed_size else PROBE_SIZES:
            with suppress(RuntimeError, AssertionError, ValueError), torch.no_grad():
                net(weight.new_zeros(1, len(self.mean), side, side))
                return replace(self, min_size=side)
        return replace(self, has_fixed_size=self.size is not None)

    def __call__(self, images: Tensor, value_range: tuple[float, float]) -> Tensor:
        channels = len(self.mean)
        if images.ndim != 4:
            raise ValueError(
                f"This encoder expects (N, C, H, W) images. Received: shape {tuple(images.shape)}."
            )
        if images.shape[1] > 4 and images.shape[3] in (1, 3):
            raise ValueError(
                f"The images have shape {tuple(images.shape)}. Put the channels first."
            )
        if images.shape[1] not in (1, channels):  # average adjacent channels
            images = functional.adaptive_avg_pool3d(images[:, None], (channels, None, None))[:, 0]
        size = self.size or tuple(max(side, self.min_size) for side in images.shape[2:])
        if images.shape[2:] != size:
            is_downscaling = images.shape[2] > size[0]
            images = functional.interpolate(images, size, mode="bilinear", antialias=is_downscaling)
        images, (low, high) = images.flip(1) if self.is_bgr else images, value_range
        shift = tuple(low + (high - low) * mean for mean in self.mean)
        scale = tuple((high - low) * std for std in self.std)
        mean, std = (TORCH.constant(x, images)[:, None, None] for x in (shift, scale))
        return (images - mean) / std


def _inspect_timm(net: Any) -> Preprocessing | None:
    if not (config := getattr(net, "pretrained_cfg", None)):
        return None
    model_size = getattr(getattr(net, "patch_embed", None), "img_size", None)
    has_fixed_size = bool(model_size or config.get("fixed_input_size"))
    size = tuple(model_size or config["input_size"][1:])
    return Preprocessing(size, tuple(config["mean"]), tuple(config["std"]), has_fixed_size)


def _inspect_transformers(net: Any) -> Preprocessing | None:
    if getattr(net, "main_input_name", None) != "pixel_values":
        return None
    side, has_patches = getattr(net.config, "image_size", 224), hasattr(net.config, "patch_size")
    if not net.name_or_path:  # built from a config, so not pretrained
        return Preprocessing((side, side), has_fixed_size=has_patches)
    from transformers import AutoImageProcessor

    try:
        processor = AutoImageProcessor.from_pretrained(net.name_or_path)
    except OSError as error:
        raise ValueError(
            f"{net.name_or_path} has no image processor, so the model's input scale is unknown. "
            "Save one beside it: AutoImageProcessor.from_pretrained(name).save_pretrained(path)."
        ) from error
    # Processors have many options, so measure their effect on a black, a white and a red image.
    colors = np.array([[0, 0, 0], [255, 255, 255], [255, 0, 0]], np.uint8)
    images = [np.tile(color, (256, 256, 1)) for color in colors]
    pixels = processor(images, return_tensors="pt")["pixel_values"]
    size = tuple(pixels.shape[2:])
    black, white, red = pixels[:, :, size[0] // 2, size[1] // 2].double()
    std = 1 / (white - black)
    mean, is_bgr = tuple((-black * std).tolist()), bool(red[-1] > black[-1])
    return Preprocessing(size, mean, tuple(std.tolist()), has_patches, is_bgr=is_bgr)


def _inspect_torchvision(net: Any) -> Preprocessing | None:
    if type(net).__module__.startswith("torchvision.models"):
        side = getattr(net, "image_size", 299 if type(net).__name__ == "Inception3" else None)
        return Preprocessing((side or 224,) * 2, has_fixed_size=side is not None)
    first = next(m for m in net.modules() if not list(m.children()))
    if type(net) is not nn.Sequential or getattr(first, "in_channels", None) != 3:
        return None
    # A trunk such as model.features: it has the library's blocks, or is VGG's or AlexNet's.
    has_blocks = any(type(m).__module__.startswith("torchvision.") for m in net.modules())
    has_plain_layers = {type(m) for m in net} <= {nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d}
    is_vgg_or_alexnet = (
        has_plain_layers and first.out_channels == 64 and first.kernel_size in ((3, 3), (11, 11))
    )
    return Preprocessing(None) if has_blocks or is_vgg_or_alexnet else None
