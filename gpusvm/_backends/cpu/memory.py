"""How much host memory is really free."""

from contextlib import suppress
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
CGROUP_FILES = (
    ("memory.max", "memory.current"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
)


def available_bytes() -> int:
    """The machine's available memory, or what a container's limit leaves if that is less."""
    available = int(psutil.virtual_memory().available)
    for files in CGROUP_FILES:
        with suppress(OSError, ValueError):  # No such controller, or the limit is "max".
            limit, used = (int((CGROUP / name).read_text()) for name in files)
            available = min(available, max(limit - used, 0))
    return available
