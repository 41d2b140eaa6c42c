"""Recording a network's layer calls. Keras has no hooks, and cannot slice a subclassed model."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras
from keras.activations import linear, sigmoid

from ct_plugins.backends.ops import Array
from ct_plugins.critic.inference import LayerCall
from ct_plugins.objective.shapes import get_sample_size

from ..internals import list_layers, set_untracked

_state = threading.local()  # each replica has its own thread
_lock = threading.Lock()
_recording_counts: Counter[int] = Counter()  # by the id of a patched layer


class Record(NamedTuple):
    """One call of a layer. If the layer ends in a sigmoid, `logits` is the sigmoid's input."""

    layer: keras.Operation
    input: Array
    output: Array
    logits: Array | None


def has_kernel(layer: keras.Operation) -> bool:
    """Return whether a layer itself multiplies by a matrix or convolves, as Dense and Conv2D do."""
    if not isinstance(layer, keras.Layer) or isinstance(
        layer, keras.Model | keras.layers.Embedding
    ):
        return False
    if isinstance(layer, keras.layers.RNN) or hasattr(layer, "state_size"):
        return isinstance(layer, keras.layers.RNN)  # a cell runs inside a loop, and is not recorded
    nested = {id(w) for child in list_layers(layer)[1:] for w in child.weights}
    direct = (w for w in layer.weights if id(w) not in nested)
    return not hasattr(layer, "layer") and any(w.ndim > 1 for w in direct)


def list_sigmoids(layers: list[keras.Layer]) -> list[keras.Operation]:
    """List the layers, and the operations of functional models, that end in a sigmoid."""
    operations = (op for layer in layers for op in getattr(layer, "operations", ()))
    activations = [layer for layer in layers if getattr(layer, "activation", None) is sigmoid]
    return activations + [op for op in operations if type(op).__name__ == "Sigmoid"]


def _wrap_call(layer: keras.Operation) -> Callable[..., Array]:
    call = layer.call

    @functools.wraps(call)
    def record_call(*args: Any, **kwargs: Any) -> Array:
        if (records := getattr(_state, "records", None)) is None:  # another thread is recording
            return call(*args, **kwargs)
        x = args[0] if args else None
        has_sigmoid = getattr(layer, "activation", None) is sigmoid
        if has_sigmoid and (has_kernel(layer) or not layer.weights):
            linear_copy = object.__new__(type(layer))
            set_untracked(linear_copy, **vars(layer) | {"activation": linear})
            logits = type(layer).call(linear_copy, *args, **kwargs)
            output = keras.ops.sigmoid(logits)
        else:
            output = call(*args, **kwargs)
            logits = x if type(layer).__name__ == "Sigmoid" else None
        records.append(Record(layer, x, output, logits))
        return output

    return record_call


@contextmanager
def record_calls(layers: list[keras.Operation]) -> Iterator[list[Record]]:
    """Collect the calls of `layers` inside the context, and restore their `call` afterwards."""
    with _lock:
        # A user's own instance-level `call` is left alone.
        patched = {id(x): x for x in layers if _recording_counts[id(x)] or "call" not in vars(x)}
        for key, layer in patched.items():
            if not _recording_counts[key]:
                set_untracked(layer, call=_wrap_call(layer))
            _recording_counts[key] += 1
    records: list[Record] = []
    outer, _state.records = getattr(_state, "records", None), records
    try:
        yield records
    finally:
        _state.records = outer
        with _lock:
            for key, layer in patched.items():
                _recording_counts[key] -= 1
                if not _recording_counts[key]:
                    del _recording_counts[key], vars(layer)["call"]


def list_layer_calls(records: list[Record], kernel_layers: list[keras.Layer]) -> list[LayerCall]:
    calls: list[LayerCall] = []
    for layer, inputs, outputs, logits in records:
        if any(layer is other for other in kernel_layers):
            x, y = (keras.tree.flatten(arrays)[0] for arrays in (inputs, outputs))
            is_channels_first = getattr(layer, "data_format", None) == "channels_first"
            calls.append(LayerCall(x, y, 1 if is_channels_first else -1, logits))
        elif (
            logits is not None
            and calls
            and get_sample_size(logits) == get_sample_size(calls[-1].output)
        ):
            calls[-1].logits = logits
    return calls


def select_named_outputs(records: list[Record], names: tuple[str, ...]) -> list[Array]:
    outputs = {record.layer.name: keras.tree.flatten(record.output)[0] for record in records}
    if missing := [name for name in names if name not in outputs]:
        raise ValueError(f"The critic's layers {missing} did not run. Name layers that do.")
    return [outputs[name] for name in names]
