"""One measurement of one version, in a process of its own. It prints JSON."""

import json
import sys
from pathlib import Path

from . import machine_code, trace

if __name__ == "__main__":
    name, folder, rows = sys.argv[1:]
    code = name == "machine code"
    json.dump(
        machine_code.measure() if code else trace.trace(name, Path(folder), int(rows) or None),
        sys.stdout,
    )
