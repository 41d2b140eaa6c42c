"""What a model from `keras.applications` expects of its input."""

import re

import keras
from keras import ops

from ct_plugins.backends.ops import Array

FAMILIES = {  # the prefix of a model's name, and the module with its preprocess_input
    r"convnext_": "convnext",
    r"densenet\d": "densenet",
    r"efficientnet(b\d|v2)": "efficientnet",
    r"inception_|xception|nasnet|mobilenet(v2)?_\d|resnet\d+v2": "xception",
    r"mobilenetv3": "mobilenet_v3",
    r"resnet\d+$|vgg\d+$": "resnet",
}
MIN_IMAGE_SIZE = 32
MIN_INCEPTION_SIZE = 75  # their convolutions have no padding


def _is_channels_first() -> bool:
    return keras.config.image_data_format() == "channels_first"


def find_family(net: keras.Layer) -> str | None:
    """Return the module with an encoder's preprocessing. One output means a discriminator."""
    if not getattr(net, "outputs", None):
        return None
    if net.outputs[0].shape[1 if _is_channels_first() else -1] == 1:
        return None
    name = next((v for k, v in FAMILIES.items() if re.match(k, net.name.lower())), None)
    scaling_layers = keras.layers.Rescaling | keras.layers.Normalization
    has_preprocessing = any(
        isinstance(x, scaling_layers) or "prestem" in x.name for x in net.layers[:4]
    )
    if name in ("mobilenet_v3", "efficientnet", "convnext") and not has_preprocessing:
        return "densenet" if name == "convnext" else "xception"  # include_preprocessing=False
    return name


def preprocess_images(
    net: keras.Layer, name: str, images: Array, value_range: tuple[float, float]
) -> Array:
    axis, spatial_axes = (1, slice(2, 4)) if _is_channels_first() else (3, slice(1, 3))
    expected, (low, high) = net.inputs[0].shape, value_range
    if images.shape[axis] != expected[axis]:
        images = ops.repeat(ops.mean(images, axis, keepdims=True), expected[axis], axis)
    actual = tuple(images.shape[spatial_axes])
    is_inception = re.match("inception_|xception", net.name.lower())
    min_size = MIN_INCEPTION_SIZE if is_inception else MIN_IMAGE_SIZE
    size = tuple(a or max(b, min_size) for a, b in zip(expected[spatial_axes], actual, strict=True))
    if size != actual:
        images = ops.image.resize(images, size)
    return getattr(keras.applications, name).preprocess_input((images - low) * (255 / (high - low)))
