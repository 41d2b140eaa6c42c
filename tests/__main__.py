"""Run every check: ruff, mypy, the tests, and the Keras tests once on each backend.

Further arguments go to pytest.
"""

import os
import subprocess
import sys

PYTEST = ["pytest", "--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal", *sys.argv[1:]]
CHECKS = {
    "ruff check": (["ruff", "check"], ""),
    "ruff format": (["ruff", "format", "--check"], ""),
    "mypy": (["mypy"], ""),
    "Keras on torch": ([*PYTEST, "-m", "keras"], "torch"),
    "core, torch and TorchGAN": ([*PYTEST, "-m", "not keras"], "torch"),
    "Keras on JAX": ([*PYTEST, "-m", "keras"], "jax"),
    "Keras on TensorFlow": ([*PYTEST, "-m", "keras"], "tensorflow"),
}


def run_check(name):
    command, backend = CHECKS[name]
    environment = os.environ | {
        "KERAS_BACKEND": backend,
        "OMP_NUM_THREADS": "1",
        # Many tests compile the same XLA programs. The cache changes no compiler setting.
        "JAX_COMPILATION_CACHE_DIR": os.path.abspath(".pytest_cache/jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    print(f"== {name}", flush=True)
    return subprocess.run([sys.executable, "-m", *command], env=environment).returncode == 0


failed = [name for name in CHECKS if not run_check(name)]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
