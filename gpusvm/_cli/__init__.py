"""The `gpusvm` command."""

import sys
import warnings
from collections.abc import Sequence

from .._io.versions import show_versions
from . import commands
from .options import parse

COMMANDS = {
    "train": commands.train,
    "predict": commands.predict,
    "tune": commands.tune,
    "info": lambda _: show_versions(),
}


def _complain(kind: str, message: object) -> None:
    print(f"gpusvm: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. A bad input or a failed fit gives one line of error, and status 1."""
    options = parse(sys.argv[1:] if arguments is None else arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
        try:
            COMMANDS[options.command](options)
        except (ValueError, OSError, MemoryError, RuntimeError) as error:
            _complain("error", error)
            return 1
        except KeyboardInterrupt:
            return 130
    return 0
