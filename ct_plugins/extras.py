"""Import errors that name the optional dependency group to install."""

from importlib.util import find_spec


def require_modules(extra: str, *modules: str) -> None:
    """Raise an ImportError with the install command if any of `modules` is absent."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise ImportError(
            f"This part of ct-plugins needs {' and '.join(missing)}. Install the '{extra}' extra: "
            f'pip install "ct-plugins[{extra}]", or pip install ".[{extra}]" in a checkout.'
        )
