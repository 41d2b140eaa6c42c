"""Parsing a batch of `fit` data, and creating the inputs of the user's networks from it."""

import math
import re
from itertools import accumulate
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from ct_plugins.backends.numpy import NUMPY
from ct_plugins.backends.ops import Array, Shape, Size
from ct_plugins.backends.tree import Tree
from ct_plugins.critic.conditions import ConditionMode, create_critic_inputs, encode_one_hot
from ct_plugins.objective.metadata import prepare_labels
from ct_plugins.objective.shapes import (
    are_compatible,
    convert_samples,
    flatten_samples,
    reshape_samples,
)
from ct_plugins.training import range_checks

from ..backend import OPS
from ..critic import get_channel_axis


class DataBatch(NamedTuple):
    """One batch. `source` is an input of the generator, beside the noise or in its place."""

    real: Array
    source: Array | None = None
    labels: Array | None = None
    weights: Array | None = None


def get_input_shapes(net: keras.Layer) -> list[Shape]:
    """Return the sample shape of each input; empty if `net` does not declare its inputs."""
    return [tuple(x.shape[1:]) for x in getattr(net, "inputs", None) or ()]


def _get_input_names(net: keras.Layer) -> list[str]:
    structure = net.input if len(net.inputs) > 1 else None
    return sorted(structure) if isinstance(structure, dict) else [x.name for x in net.inputs]


def _match_input_names(net: keras.Layer, pattern: str) -> list[bool]:
    return [bool(re.search(pattern, name.lower())) for name in _get_input_names(net)]


def _pack_inputs(net: keras.Layer, arrays: list[Array]) -> Tree:
    """Give arrays the dtypes and the structure, a list or a dict, of a model's inputs."""
    arrays = [ops.cast(x, spec.dtype) for x, spec in zip(arrays, net.inputs, strict=True)]
    return keras.tree.pack_sequence_as(net.input, arrays)


def check_equal_lengths(**lengths: int | None) -> None:
    if None not in lengths.values() and len(set(lengths.values())) > 1:
        received = ", ".join(f"{name}: {length}" for name, length in lengths.items())
        raise ValueError(f"{' and '.join(lengths)} must have equal lengths. Received: {received}.")


class InputAdapter:
    """The shapes that a generator takes and returns.

    A generator with two inputs takes noise, and labels or a source. One with a single input takes
    the noise, with one-hot labels appended if `num_classes` is set, or with the source appended if
    it is `paired` and has a `latent_size`. A `paired` one may take several sources, which a batch
    holds flattened and concatenated.
    """

    def __init__(
        self, generator: keras.Layer, latent_size: int | None, num_classes: int | None, paired: bool
    ) -> None:
        shapes = get_input_shapes(generator)
        if (latent_size is None or paired) and (not shapes or None in shapes[0]):
            raise ValueError(
                "The generator does not declare the full shape of its input. Start it with "
                "keras.Input(shape)" + ("." if paired else ", or pass CTModel(latent_size=...).")
            )
        if len(shapes) > 2 and not paired:
            raise ValueError(
                f"The generator has {len(shapes)} inputs. Expected: noise, and labels or a source. "
                "For several sources, pass CTModel(paired=True)."
            )
        if paired and num_classes:
            raise ValueError("Pass paired=True or num_classes. A source may hold one-hot labels.")
        self.generator, self.is_paired, self.has_several_inputs = generator, paired, len(shapes) > 1
        self.noise_index: int | None = 0
        self.source_names: list[str] = []
        self.has_random_layers = len(generator.variables) > len(generator.weights)
        self.label_shape = shapes[1] if self.has_several_inputs and not paired else None
        if self.label_shape and self.label_shape[-1] > 1:
            num_classes = num_classes or self.label_shape[-1]
        self.class_count = num_classes
        self.is_conditional = self.label_shape is not None or num_classes is not None
        self.source_shape: Shape = shapes[0] if latent_size is None else (latent_size,)
        if self.is_conditional and not self.has_several_inputs and latent_size is None:
            self.source_shape = (shapes[0][-1] - (num_classes or 0),)
        self.noise_shape: Shape | None = self.source_shape
        self.source_shapes = [self.source_shape]
        if paired:
            self._set_paired_shapes(generator, shapes, latent_size)
        self.sample_shape: Shape = ()
        self.is_bounded = False  # whether the samples are within [-1, 1]

    def _set_paired_shapes(
        self, generator: keras.Layer, shapes: list[Shape], latent_size: int | None
    ) -> None:
        if not self.has_several_inputs:
            *positions, channel_count = shapes[0]
            self.noise_shape = (*positions, latent_size) if latent_size else None
            self.source_shape = (*positions, channel_count - (latent_size or 0))
            self.source_shapes = [self.source_shape]
            return
        if any(is_noise := _match_input_names(generator, r"noise|latent|^z$")):
            self.noise_index = is_noise.index(True)
        elif len(shapes) == 2:
            self.noise_index = int(len(shapes[0]) > len(shapes[1]))
        elif self.has_random_layers:
            self.noise_index = None
        self.noise_shape = None if self.noise_index is None else shapes[self.noise_index]
        indices = [i for i in range(len(shapes)) if i != self.noise_index]
        self.source_names = [_get_input_names(generator)[i] for i in indices]
        self.source_shapes = [shapes[i] for i in indices]
        is_single = len(indices) == 1
        self.source_shape = shapes[indices[0]] if is_single else (sum(self._get_source_sizes()),)

    def _get_source_sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.source_shapes]

    def takes_noise(self, data: DataBatch) -> bool:
        return self.noise_shape is not None if self.is_paired else data.source is None

    def is_random(self, data: DataBatch) -> bool:
        return self.takes_noise(data) or self.has_random_layers

    def parse_batch(self, data: Tree) -> DataBatch:
        """Parse (real), (real, labels) or (source, real), each with optional sample weights."""
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        if (keras.tree.is_nested(x) and len(self.source_shapes) == 1) or keras.tree.is_nested(y):
            raise ValueError(
                "CTModel takes real, (real, labels) or (source, real), each one array. For "
                "several sources, give the generator an input for each, and one named 'noise'."
            )
        if y is None and self.is_paired:
            raise ValueError("The generator is paired. Call fit(source, real).")
        if y is None and self.is_conditional:
            raise ValueError("The generator is conditional. Call fit(real, labels).")
        source = labels = None
        if self.is_paired or (
            y is not None and not self.is_conditional and self._are_samples(y, x)
        ):
            source, x = self.join_sources(self.list_sources(x)), y
            check_equal_lengths(source=source.shape[0], real=y.shape[0])
        real = convert_samples(OPS, x, ops.zeros((1, *self.sample_shape), "float32"))[0]
        if self.is_conditional:
            labels = self.parse_labels(y, real)
        # A compiled step cannot raise. A batch with NaN is skipped, and ends the run.
        if self.is_bounded:
            real = ops.where(range_checks.exceeds_range(OPS, real), float("nan"), real)
        if labels is not None and self.class_count:
            is_out_of_range = ops.any((labels < 0) | (labels >= self.class_count))
            real = ops.where(is_out_of_range, float("nan"), real)
        return DataBatch(real, source, labels, None if weights is None else OPS.to_float(weights))

    def _are_samples(self, y: Array, x: Array) -> bool:
        """Distinguish (source, real) from the (real, labels) of an unconditional generator."""
        are_labels = len(y.shape) == 1 and "int" in keras.backend.standardize_dtype(y.dtype)
        return are_compatible(tuple(y.shape[1:]), self.sample_shape) and not (
            are_labels and are_compatible(tuple(x.shape[1:]), self.sample_shape)
        )

    def list_sources(self, source: Tree) -> list[Array]:
        """List the user's source arrays in the order of the generator's inputs."""
        if len(self.source_shapes) == 1:
            return [source]
        if isinstance(source, dict) and source.keys() == set(self.source_names):
            return [source[name] for name in self.source_names]
        if isinstance(source, list | tuple) and len(source) == len(self.source_names):
            return list(source)
        raise ValueError(
            f"The generator takes the sources {self.source_names}. Pass a list of arrays in that "
            "order, or a dict with those keys. If one of them is the noise, name it 'noise'."
        )

    def join_sources(self, parts: list[Array]) -> Array:
        """Validate the sources, and return them as one array with rows of `source_shape`."""
        for part, shape in zip(parts, self.source_shapes, strict=True):
            if not are_compatible(tuple(part.shape[1:]), shape):
                raise ValueError(
                    f"The source has rows of shape {tuple(part.shape[1:])}, but the generator "
                    f"takes {shape}. Call fit(real) alone to generate from noise. If there are "
                    "several inputs, name one 'noise'; if one input holds both, pass latent_size=."
                )
        if len(parts) == 1:
            return OPS.reshape(parts[0], (OPS.shape(parts[0])[0], *self.source_shape))
        return OPS.concat([flatten_samples(OPS, OPS.to_float(part)) for part in parts], 1)

    def _split_sources(self, source: Array) -> list[Array]:
        if len(self.source_shapes) == 1:
            return [source]
        parts = ops.split(source, list(accumulate(self._get_source_sizes()))[:-1], 1)
        pairs = zip(parts, self.source_shapes, strict=True)
        return [reshape_samples(OPS, part, shape) for part, shape in pairs]

    def parse_labels(self, labels: Array, batch: Array) -> Array:
        return prepare_labels(OPS, labels, ops.zeros((ops.shape(batch)[0], 1)), "labels")

    def check_arrays(self, x: Array, y: Array) -> None:
        """Validate data that are in-memory arrays, which a compiled step cannot do."""
        if hasattr(x, "shape") and hasattr(y, "shape"):
            check_equal_lengths(x=len(x), y=len(y))
        for data in (y, x):
            if isinstance(data, np.ndarray) and are_compatible(data.shape[1:], self.sample_shape):
                if self.is_bounded and range_checks.exceeds_range(NUMPY, data):
                    raise ValueError(range_checks.RANGE_ERROR)
                break
        if self.class_count and isinstance(y, np.ndarray | list):
            self.check_labels(np.asarray(y))

    def check_labels(self, labels: np.ndarray) -> None:
        if self.class_count and (labels.min() < 0 or labels.max() >= self.class_count):
            raise ValueError(
                f"With {self.class_count} classes, labels must be in 0 to {self.class_count - 1}. "
                f"Received: {labels.min()} to {labels.max()}. If they count from 1, subtract 1."
            )

    def sample_noise(self, size: Size, seed: keras.random.SeedGenerator | int) -> Array:
        return keras.random.normal((size, *(self.noise_shape or ())), dtype="float32", seed=seed)

    def create_generator_inputs(
        self, noise: Array | None, labels: Array | None, source: Array | None
    ) -> Tree:
        context = source
        if labels is not None:
            context = _shape_labels(labels, self.label_shape, self.class_count)
        if self.has_several_inputs and context is not None:
            arrays = self._split_sources(context)
            if self.noise_index is not None:
                arrays.insert(self.noise_index, noise)
            return _pack_inputs(self.generator, arrays)
        if noise is None or context is None:
            return context if noise is None else noise
        return ops.concatenate([noise, ops.cast(context, "float32")], -1)

    def create_critic_inputs(
        self, net: keras.Layer, samples: Array, labels: Array, source: Array
    ) -> Tree:
        """Add the labels or the source if `net` takes them: as another input, or as channels."""
        shapes, axis = get_input_shapes(net), get_channel_axis() if len(samples.shape) > 2 else -1
        if len(shapes) > 2 and len(shapes) == len(self.source_shapes) + 1:
            sources = self._split_sources(source)
            is_last = are_compatible(shapes[-1], tuple(samples.shape[1:]))
            is_last = is_last and shapes[:-1] == self.source_shapes
            return _pack_inputs(net, [*sources, samples] if is_last else [samples, *sources])
        mode: ConditionMode = "never"
        extra_count = 0
        if len(shapes) == 2 and labels is not None:
            mode, labels = "second", _shape_labels(labels, shapes[1], None)
        elif len(shapes) == 2:
            if source is None:
                raise ValueError(
                    "The critic has two inputs, but the generator is not conditional. For a critic "
                    "of (source, target), pass CTModel(paired=True)."
                )
            fits = [are_compatible(shape, tuple(samples.shape[1:])) for shape in shapes]
            is_source_second = fits[0] and _match_input_names(net, "source|cond")[1]
            mode = "first" if fits[1] and not is_source_second else "second"
        elif shapes and (labels is not None or source is not None):
            extra_count = shapes[0][0 if axis == 1 else -1] - samples.shape[axis]
            if extra_count > 0 and (source is not None or extra_count == self.class_count):
                mode = "channels"
        inputs = create_critic_inputs(OPS, mode, samples, labels, source, axis, extra_count)
        return inputs if len(inputs) > 1 else inputs[0]


def _shape_labels(labels: Array, input_shape: Shape | None, class_count: int | None) -> Array:
    """Shape labels for an input. Without an input of their own, they are one-hot."""
    if input_shape is None or (input_shape and input_shape[-1] > 1):
        width = input_shape[-1] if input_shape else class_count
        return encode_one_hot(OPS, labels, width or 0, ops.zeros((), "float32"))
    return labels[:, None] if input_shape else labels
