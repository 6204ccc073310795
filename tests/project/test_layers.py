"""The shape of the source: imports point down the layers."""

import ast

import pytest

from ..conftest import ROOT

LAYERS = [
    "_backends",
    "_kernels",
    "_solvers",
    "_containers",
    "_distributed",
    "_estimators",
    "_search",
    "_io",
    "_patch",
    "_cli",
]
SOLVER_LAYERS = ["problem", "plan", "checks", "smo", "linear", "other_methods", "methods", "engine"]


def imports(path):
    """The dotted names that a module imports, with relative ones resolved."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = [*base, *filter(None, [node.module])]
            yield from (".".join([*module, alias.name]) for alias in node.names)


def offences(place, forbidden):
    """The imports of `forbidden` modules by a folder or a module, each named by its dotted path."""
    path = ROOT / place.replace(".", "/")
    paths = list(path.rglob("*.py")) if path.is_dir() else [path.with_suffix(".py")]
    prefixes = tuple(f"{name}." for name in forbidden)
    return [(p.name, name) for p in paths for name in imports(p) if f"{name}.".startswith(prefixes)]


@pytest.mark.parametrize(
    ("package", "layers"), [("gpusvm", LAYERS), ("gpusvm._solvers", SOLVER_LAYERS)]
)
def test_layers_import_only_downward(package, layers):
    names = [f"{package}.{layer}" for layer in layers]
    for rank, name in enumerate(names):
        assert offences(name, names[rank + 1 :]) == []
    assert offences(names[-1], names[:-1])  # The search does find imports.


@pytest.mark.parametrize("layer", ["_kernels", "_solvers"])
def test_the_shared_layers_know_no_backend(layer):
    backends = ["gpusvm._backends.cpu", "gpusvm._backends.cuda", "numba", "cupy"]
    assert offences(f"gpusvm.{layer}", [*backends, "sklearn"]) == []


@pytest.mark.parametrize("layer", [name for name in LAYERS if name != "_distributed"])
def test_one_layer_knows_dask(layer):
    assert offences(f"gpusvm.{layer}", ["dask", "distributed"]) == []


def test_no_test_imports_another():
    names = [name for path in (ROOT / "tests").rglob("*.py") for name in imports(path)]
    assert [name for name in names if name.startswith("tests.") and ".test_" in name] == []
