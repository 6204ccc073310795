"""Settling where a command will write, before it does any work."""

import os
from argparse import Namespace
from pathlib import Path

from .._io.output import Destination

STANDARD_OUTPUT = "/dev/fd/1"


def _protect(inputs: dict[str, os.stat_result], output: Destination, called: str) -> None:
    for name, source in inputs.items():
        if output.would_change(source):
            cause = f"{name} is an input, and writing to {called} would change it"
            raise ValueError(f"{cause}. Write to another file.")


def settle_outputs(options: Namespace) -> None:
    """Put a `Destination` in place of each output's name. None may be a file that is read."""
    given = vars(options)
    names = [given[key] for key in options.reads if given[key] is not None]
    inputs = {name: Path(name).stat() for name in names if Path(name).exists()}
    _protect(inputs, Destination.of(STANDARD_OUTPUT), "standard output")
    for key in options.writes:
        if given[key] is not None:
            given[key] = output = Destination.of(given[key])
            _protect(inputs, output, output.name)
            output.check()
