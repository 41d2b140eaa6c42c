"""Atomic file writes."""

import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def _get_staging_directory(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def warn_if_interrupted(directory: str | os.PathLike[str], path: object) -> None:
    """Warn if a save into `directory` was interrupted, so that `path` is an earlier state."""
    for staging in sorted(Path(directory).glob(".*.partial")):
        name = staging.name[1:].removesuffix(".partial")
        message = f"A save of {name} was interrupted. Loading the last complete file, {path}."
        warnings.warn(message, stacklevel=3)


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` once the block has completed.

    It has the same name, in a hidden directory beside `path`, because writers check the extension.
    The next write removes what a killed process leaves there.
    """
    target = Path(os.path.realpath(path))  # a symlink is kept, and its target replaced
    directory = _get_staging_directory(target)
    partial = directory / Path(path).name
    try:
        directory.mkdir(parents=True, exist_ok=True)
        yield partial
        with open(partial, "rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        os.replace(partial, target)
    except OSError as error:
        reason = f"Could not save {path}, and any earlier file there is kept: {error.strerror}"
        raise OSError(error.errno, reason) from error
    finally:
        shutil.rmtree(directory, ignore_errors=True)
