"""Generating samples outside of training."""

import keras
import numpy as np
from keras import ops

from ct_plugins.backends.ops import Array
from ct_plugins.backends.tree import Tree

from ..backend import ENGINE, OPS
from ..internals import freeze_batch_statistics
from .inputs import DataBatch, InputAdapter, check_equal_lengths


def generate_example(
    generator: keras.Layer, adapter: InputAdapter, scale: float = 0.0
) -> DataBatch:
    """Generate two samples from normal inputs times `scale`, without changing any state."""
    labels = ops.zeros((2,), "int32") if adapter.is_conditional else None
    rng = np.random.default_rng(0)
    source, noise = (
        None
        if shape is None
        else OPS.to_float(scale * rng.standard_normal((2, *shape), np.float32))
        for shape in (adapter.source_shape if adapter.is_paired else None, adapter.noise_shape)
    )
    fake = generator(adapter.create_generator_inputs(noise, labels, source), training=False)
    if keras.tree.is_nested(fake):
        raise ValueError("The generator has several outputs. CTModel needs one: the samples.")
    return DataBatch(ops.cast(fake, "float32"), source, labels)


def run_generator(generator: keras.Layer, inputs: Tree, seed: int) -> Array:
    """Sample with the random layers active, as in training, but without changing any state."""
    weights = {id(w) for w in generator.weights}
    if len(weights) == len(generator.variables):
        return generator(inputs, training=False)
    state = [
        (v, v.value if id(v) in weights else ops.convert_to_tensor([seed + i, 0], v.dtype))
        for i, v in enumerate(generator.variables)
    ]
    with freeze_batch_statistics(generator), keras.StatelessScope(state):
        return generator(inputs, training=True)


def _expand_source(adapter: InputAdapter, source: Tree, count: int) -> Array | None:
    if (source is None) == adapter.is_paired:
        raise ValueError("A paired model needs source=, and no other model takes it.")
    if source is None:
        return None
    parts = []
    for part, shape in zip(adapter.list_sources(source), adapter.source_shapes, strict=True):
        part = np.asarray(part, np.float32)
        part = np.repeat(part.reshape(1, -1), count, 0) if part.size == np.prod(shape) else part
        check_equal_lengths(source=len(part), samples=count)
        parts.append(ops.convert_to_tensor(part))
    return adapter.join_sources(parts)


def _expand_labels(adapter: InputAdapter, labels: Array | None, count: int) -> Array | None:
    if not adapter.is_conditional:
        if labels is not None:
            raise ValueError("The generator is not conditional, so it takes no labels.")
        return None
    if labels is None:
        if adapter.class_count is None:
            raise ValueError("Pass labels=, or CTModel(num_classes=...) to cycle through them.")
        labels = np.arange(count) % adapter.class_count
    labels = ops.convert_to_numpy(labels)
    labels = labels if labels.ndim else np.full(count, labels)
    adapter.check_labels(labels)
    return adapter.parse_labels(labels, np.zeros(count))


def generate_samples(
    generator: keras.Layer,
    adapter: InputAdapter,
    count: int,
    labels: Array | None,
    source: Tree,
    seed: int | None,
    batch_size: int,
) -> np.ndarray:
    """See `CTModel.generate`."""
    shape, rng = adapter.noise_shape, np.random.default_rng(seed)
    noise = None if shape is None else rng.standard_normal((count, *shape), np.float32)
    source, labels = _expand_source(adapter, source, count), _expand_labels(adapter, labels, count)
    batches = []
    for i in range(0, count, batch_size):
        inputs = (
            None if x is None else ops.convert_to_tensor(x[i : i + batch_size])
            for x in (noise, labels, source)
        )
        with ENGINE.seed_global_stream(layer_seed := int(rng.integers(2**30))):
            fake = run_generator(generator, adapter.create_generator_inputs(*inputs), layer_seed)
        batches.append(ops.convert_to_numpy(ops.cast(fake, "float32")))
    return np.concatenate(batches)
