"""A spec and its navigator's weights, as one JSON file."""

import json
import os

import numpy as np

from ..backends.ops import Arrays
from ..config.spec import CTSpec
from .files import write_atomically


def save_spec(path: str | os.PathLike[str], spec: CTSpec, weights: Arrays) -> None:
    """Write a spec and its navigator's weights."""
    spec.check_portable()
    lists = {name: np.asarray(value).tolist() for name, value in weights.items()}
    text = json.dumps({"spec": spec.to_dict(), "weights": lists})
    with write_atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")


def load_spec(path: str | os.PathLike[str]) -> tuple[CTSpec, Arrays]:
    """Read what `save_spec` wrote."""
    with open(path, "rb") as file:
        try:
            stored = json.load(file)
            spec = dict(stored["spec"])
            weights = {k: np.array(v, np.float32) for k, v in stored["weights"].items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(
                f"{path} is truncated, or was not written by save_spec: {error!r}"
            ) from error
    return CTSpec.from_dict(spec), weights
