"""Reading and writing checkpoint files, without ever running code from one."""

import glob
import io
import os
import pickle
import re
import warnings
import zipfile
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from ct_plugins.config.migrations import migrate_checkpoint
from ct_plugins.io.files import warn_if_interrupted, write_atomically

KEY = "ct_plugins"  # the entry that holds what TorchGAN's own checkpoints lack
READ_ERRORS = (RuntimeError, ValueError, OSError, LookupError, TypeError, EOFError)


class _Placeholder:
    """Replaces any class that TorchGAN pickled, such as the losses of an old GAN."""

    def __init__(self, *args: object) -> None: ...
    def __setstate__(self, state: object) -> None: ...


def to_plain_values(value: Any, name: str) -> Any:
    """Return `value` as tensors and built-in values, which `weights_only=True` can read."""
    if isinstance(value, np.ndarray | np.generic):
        return torch.tensor(value) if value.ndim else value.item()
    if isinstance(value, dict):
        return {k: to_plain_values(v, name) for k, v in value.items() if not is_lazy(v)}
    if isinstance(value, list | tuple):
        items = [to_plain_values(item, name) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if value is None or isinstance(value, torch.Tensor | bool | int | float | str | bytes):
        return value
    raise TypeError(
        f"{name!r} holds a {type(value).__name__}, which could not be loaded safely, so nothing "
        "was written. Save tensors, numbers and strings, or an object that has a state_dict()."
    )


def write_checkpoint(checkpoint: dict[str, Any], path: str) -> None:
    with write_atomically(path) as partial:
        archive = io.BytesIO()  # on a full disk, torch's own writer hides the cause
        torch.save(checkpoint, archive)
        partial.write_bytes(archive.getbuffer())


class DamagedCheckpoint(ValueError):
    """A file that is truncated, corrupted, or not a checkpoint."""


def read_checkpoint(path: str | os.PathLike[str], mmap: bool = False) -> dict[str, Any]:
    if not os.path.isfile(path):
        raise FileNotFoundError(f"There is no checkpoint file at {path}.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, and never reads them
            has_checksums = any(entry.CRC for entry in archive.infolist())
            if has_checksums and (entry := archive.testzip()):
                raise ValueError(f"{entry} fails its checksum")
        unsafe_globals = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_Placeholder, name) for name in unsafe_globals]):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
        checkpoint["epoch"], checkpoint["loss_information"]
    except (*READ_ERRORS, pickle.PickleError, zipfile.BadZipFile) as error:
        raise DamagedCheckpoint(
            f"{path} is truncated, damaged or not a TorchGAN checkpoint, so nothing was loaded. "
            "resume(trainer), with no path, takes the newest intact one."
        ) from error
    if KEY in checkpoint:
        migrate_checkpoint(checkpoint[KEY])
    return checkpoint


def list_slots(prefix: str) -> dict[str, int]:
    """Map each of a trainer's checkpoint files to its slot."""
    paths = glob.glob(glob.escape(prefix) + "*.model")
    matches = {path: re.fullmatch(r"(\d+)\.model", path[len(prefix) :]) for path in paths}
    return {path: int(match[1]) for path, match in matches.items() if match}


def find_newest(prefix: str) -> str:
    """Find the newest intact checkpoint by its stored timestamp: copying changes a file's mtime."""
    timestamps = {}
    for path in sorted(list_slots(prefix)):
        try:
            state = read_checkpoint(path, mmap=True).get(KEY)
            timestamps[path] = (1, state["time"]) if state else (0, os.stat(path).st_mtime_ns)
        except DamagedCheckpoint:
            warnings.warn(f"Skipping {path}, which is damaged.", stacklevel=2)
    if not timestamps:
        raise FileNotFoundError(
            f"There is no intact checkpoint named {prefix}<number>.model. Check the trainer's "
            "checkpoints= argument, or pass a path."
        )
    path = max(timestamps, key=timestamps.__getitem__)
    warn_if_interrupted(os.path.dirname(path), path)
    return path
