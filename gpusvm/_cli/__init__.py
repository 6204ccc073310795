"""The `gpusvm` command. Nothing heavy is imported until its flags have been accepted."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from .advice import in_flags
from .complaints import complaint
from .options import parse
from .outputs import settle_outputs
from .script import run_program


def _complain(kind: str, message: object) -> None:
    print(complaint(kind, in_flags(str(message))), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. A bad input or a failed fit gives one line of error, and status 1."""
    options = parse(sys.argv[1:] if arguments is None else arguments)
    if options.command == "run":  # Its warnings and errors are the program's own.
        return run_program(options.program, options.is_module, options.arguments)
    try:
        settle_outputs(options)
        command = import_module(f".commands.{options.command}", __name__)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            command.run(options)
    except (ValueError, OSError, RuntimeError) as error:
        _complain("error", error)
        return 1
    except MemoryError as error:
        _complain("error", f"out of memory. {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
