import ast
import doctest
import graphlib
import importlib
import importlib.util
import re

import pytest

from ..frameworks import ROOT, run_python

PACKAGES = ("ct_plugins", "torchgan_ct", "keras_ct")
LAYERS = [
    "backends",
    "geometry",
    "config",
    "kernels",
    "objective",
    "critic",
    "training",
    "io",
    "loss",
    "evaluation",
]
FRAMEWORKS = {"torch", "torchgan", "keras", "tensorflow", "jax"}


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import ct_plugins, ct_plugins.datasets, ct_plugins.plots", FRAMEWORKS),
        ("from torchgan_ct import CTGame, CTLoss", FRAMEWORKS - {"torch"}),
        ("from torchgan_ct import CTGeneratorLoss", {"keras", "tensorflow", "jax"}),
        ("import keras_ct", {"torchgan", "torchgan_ct"}),
    ],
)
def test_imports_load_no_other_framework(statement, absent):
    loaded = run_python(
        "-c", f"{statement}; import sys; print(*sys.modules)", KERAS_BACKEND="torch"
    )
    assert not absent & set(loaded.stdout.split())


@pytest.mark.parametrize(
    ("missing", "statement", "extra"),
    [
        ("torch", "import torchgan_ct", "torch"),
        ("torchgan", "from torchgan_ct import resume", "torchgan"),
        ("keras", "import keras_ct", "jax"),
        ("jax", "import keras_ct", "jax"),
        ("matplotlib", "import ct_plugins.plots", "tools"),
    ],
)
def test_a_missing_framework_names_its_extra(missing, statement, extra):
    script = f"import sys; sys.modules[{missing!r}] = None; {statement}"
    assert (
        f"ct-plugins[{extra}]" in run_python("-c", script, check=False, KERAS_BACKEND="jax").stderr
    )


@pytest.mark.parametrize(
    "module",
    [
        f"ct_plugins.{name}"
        for name in ("objective.estimator", "objective.gaussian", "loss", "metrics", "config.spec")
    ]
    + ["torchgan_ct.loss", "torchgan_ct.game"],
)
def test_docstring_examples(module):
    results = doctest.testmod(importlib.import_module(module))
    assert results.attempted and not results.failed


def list_imports():
    """Map each source module to the modules that it imports, also in functions and for typing."""
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    modules = {
        ".".join(p.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): p
        for p in paths
    }
    imports = {module: set() for module in modules}
    for module, path in modules.items():
        package = ".".join(path.parent.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imports[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names = (f"{base}.{alias.name}" for alias in node.names)
                imports[module] |= {name if name in modules else base for name in names}
    return imports


def test_imports_run_one_way():
    imports = list_imports()
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > len(imports)  # no cycle
    forbidden = {
        "ct_plugins": r"torchgan|keras|tensorflow|jax",
        "keras_ct": r"torchgan|keras\.src",
        "torchgan_ct": "keras",
    }
    for module, names in imports.items():
        package, layer, *_ = [*module.split("."), ""]
        assert not [name for name in names if re.match(forbidden[package], name)], module
        if package == "ct_plugins" and layer in LAYERS:
            used = {name.split(".")[1] for name in names if name.startswith("ct_plugins.")}
            assert not used & set(LAYERS[LAYERS.index(layer) + 1 :]), module
