"""Compile caches that are not as they should be, and versions of Numba that are not known."""

import resource
import runpy
import sys
from contextlib import contextmanager

import numba
import pytest

from gpusvm._backends.cpu import jit

from ...support.processes import python

checksummed = pytest.mark.skipif(not jit.INTERNALS, reason="this Numba has only its own cache")


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Defines a compiled function afresh, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    source = tmp_path / "loop.py"

    def define(step=None):
        if step is not None:
            source.write_text(
                "from gpusvm._backends.cpu.jit import compiled\n"
                f"@compiled\ndef add(x):\n    return x + {step}\n"
            )
        return runpy.run_path(str(source), run_name=__name__)["add"]

    return define


def zero_the_code(contents):
    at = contents.index(b"ELF") + 16
    return contents[:at] + bytes(400) + contents[at + 400 :]


@checksummed
@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        *[
            pytest.param(suffix, damage, id=f"{name} {suffix}")
            for suffix in ("nbi", "nbc")
            for name, damage in {
                "empty": lambda _: b"",
                "garbage": lambda contents: contents[::-1],
                "cut": lambda contents: contents[: len(contents) // 2],
            }.items()
        ],
        ("nbc", zero_the_code),
    ],
)
def test_a_damaged_compile_cache_is_mended(define, tmp_path, suffix, damage):
    assert define(1)(1) == 2
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    for hits in (0, 1):
        add = define()
        assert (add(1), len(add.stats.cache_hits)) == (2, hits)


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@checksummed
@pytest.mark.parametrize("room", [0, 2048], ids=["no room", "room for the index"])
def test_a_full_compile_cache_never_serves_older_code(define, room):
    assert define(1)(1) == 2
    add = define(100)
    with files_of_at_most(room):
        answer = add(1)
    again = define()
    assert (answer, again(1), len(again.stats.cache_hits)) == (101, 101, 0)


@pytest.mark.parametrize("internals", [jit.INTERNALS, None], ids=["default", "public"])
def test_an_edit_to_any_helper_is_a_miss(define, monkeypatch, internals):
    monkeypatch.setattr(jit, "INTERNALS", internals)
    assert define(1)(1) == 2
    for sources, hits in [(jit.SOURCES, 1), (jit.SOURCES + 1, 0)]:
        monkeypatch.setattr(jit, "SOURCES", sources)
        add = define()
        assert (add(1), len(add.stats.cache_hits)) == (2, hits)


@pytest.mark.parametrize("version", ["0.62.1", "0.69.0rc1", "0.630.0", "1.63.0", "0+unknown"])
def test_the_internals_of_an_unknown_numba_are_left_alone(monkeypatch, version):
    monkeypatch.setattr(numba, "__version__", version)
    assert jit._internals() is None


def test_internals_that_do_not_import_are_left_alone(monkeypatch):
    monkeypatch.setitem(sys.modules, "gpusvm._backends.cpu.numba_internals", None)
    assert jit._internals() is None


def test_the_public_interface_compiles_what_it_cannot_cache(monkeypatch):
    """A function without a file meets the same error as one for which nowhere is writable."""
    monkeypatch.setattr(jit, "INTERNALS", None)
    add = jit.compiled(eval("lambda x: x + 1"))
    assert (add(1), add.stats.cache_path) == (2, None)


FITS_UNDER_A_LATER_NUMBA = """
import sys, numba
from numba.core import event
numba.__version__ = "0.99.0"
from gpusvm import SVC
from tests.support.oracle import assert_truthful, blobs, thinned

X, y = blobs(400, 40, classes=2, spread=2)
with event.install_recorder("numba:compile") as compiled:
    for rows in (X, thinned(X), thinned(X > 0)):
        assert assert_truthful(SVC(C=1000, device="cpu").fit(rows, y), rows, y) <= 2
assert "gpusvm._backends.cpu.numba_internals" not in sys.modules
print(len(compiled.buffer))
"""


@pytest.mark.slow
def test_the_public_interface_fits_and_caches(tmp_path):
    first, second = (
        int(python(FITS_UNDER_A_LATER_NUMBA, NUMBA_CACHE_DIR=str(tmp_path))) for _ in range(2)
    )
    assert first > 0 and second == 0
