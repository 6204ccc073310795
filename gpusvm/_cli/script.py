"""`gpusvm run`: a program, run as Python would run it, with scikit-learn patched."""

import builtins
import os
import pkgutil
import runpy
import signal
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from .complaints import complaint


def _lead_path(entry: str | None) -> None:
    """Replace the entry that Python put first for our own sake."""
    if not sys.flags.safe_path:
        sys.path[:1] = [] if entry is None else [entry]


def _run_script(name: str) -> None:
    path = os.path.abspath(name)
    if pkgutil.get_importer(path) is not None or path.endswith(".pyc"):  # a folder or an archive
        _lead_path(None)
        runpy.run_path(name, run_name="__main__")
        return
    # `runpy` would take the module away at its end, while threads and atexit may still need it.
    _lead_path(os.path.dirname(os.path.realpath(path)))
    loader = SourceFileLoader("__main__", path)
    sys.modules["__main__"] = main = ModuleType("__main__")
    vars(main).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))


def _run_module(name: str) -> None:
    _lead_path(os.getcwd())
    runpy.run_module(name, {"__builtins__": builtins}, "__main__", alter_sys=True)


def _of_program(trace: TracebackType | None) -> TracebackType | None:
    """A traceback without the frames that started the program."""
    while trace and trace.tb_frame.f_globals.get("__name__") in (__name__, runpy.__name__):
        trace = trace.tb_next
    return trace


def run_program(target: str, is_module: bool, arguments: Sequence[str]) -> int:
    """The exit status, unless the program raises SystemExit."""
    if not is_module and not os.access(target, os.R_OK):
        print(complaint("error", f"cannot open the script {target!r}"), file=sys.stderr)
        return 2
    from .._patch import patch_sklearn

    patch_sklearn()
    sys.argv = ["-m" if is_module else target, *arguments]
    try:
        (_run_module if is_module else _run_script)(target)
    except SystemExit:
        raise
    except BaseException as error:
        trace = _of_program(error.__traceback__)
        if trace is None and isinstance(error, ImportError):
            print(complaint("error", error), file=sys.stderr)
        else:
            sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0
