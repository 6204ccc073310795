"""The shape of the source."""

import ast

from ..conftest import ROOT


def test_layers_import_only_downward():
    layers = ["_backends", "_kernels", "_solvers", "_estimators", "_search", "_io", "_cli"]
    for rank, layer in enumerate(layers):
        forbidden = set(layers[rank + 1 :])
        forbidden |= {"numba", "cupy", "sklearn", "cpu", "cuda"} if rank in (1, 2) else set()
        for path in (ROOT / "gpusvm" / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                names = [node.module or ""] if isinstance(node, ast.ImportFrom) else []
                names += (
                    [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
                )
                assert not forbidden & set(".".join(names).split(".")), path


def imports(path):
    """The dotted names that a module imports from, with relative ones resolved."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            yield ".".join([*package[: len(package) + 1 - node.level], node.module or ""])


def test_the_solvers_folders_import_only_downward():
    folders = ["problem", "plan", "checks", "smo", "other_methods", "engine"]
    for rank, folder in enumerate(folders[:-1]):
        above = tuple(f"gpusvm._solvers.{name}" for name in folders[rank + 1 :])
        paths = list((ROOT / "gpusvm/_solvers" / folder).glob("*.py"))
        assert len(paths) > 1
        assert [name for path in paths for name in imports(path) if name.startswith(above)] == []
