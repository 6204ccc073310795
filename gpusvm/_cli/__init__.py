"""The `gpusvm` command. Nothing heavy is imported until its flags have been accepted."""

import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from .options import parse


def _complain(kind: str, message: object) -> None:
    print(f"gpusvm: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def _protect_inputs(options: Namespace) -> None:
    """Refuse to write over a file that the command reads."""

    def files(names: Sequence[str]) -> list[str]:
        return [path for name in names if (path := vars(options)[name]) and os.path.isfile(path)]

    for target in files(options.writes):
        if any(os.path.samefile(target, source) for source in files(options.reads)):
            raise ValueError(f"{target} is an input, and would be lost. Write to another name.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. A bad input or a failed fit gives one line of error, and status 1."""
    options = parse(sys.argv[1:] if arguments is None else arguments)
    try:
        _protect_inputs(options)
        command = import_module(f".commands.{options.command}", __name__)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            command.run(options)
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        _complain("error", error)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
