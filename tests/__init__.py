"""The tests. `python -m tests` runs all of them, with ruff and mypy."""

import gc

gc.set_threshold(200_000)  # tracing creates so many objects that collecting them would dominate
