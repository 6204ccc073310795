"""The memory that control groups leave a process: a container's, Slurm's or systemd's."""

import math
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

UNLIMITED = 1 << 62
"""Version 1 writes a larger number where version 2 writes "max"."""


class Version(NamedTuple):
    """The names that one version of control groups uses."""

    controller: str  # which is also the folder that it is mounted on
    limits: tuple[str, ...]
    use: str
    idle_cache: str  # a line of memory.stat


VERSIONS = (
    Version("", ("memory.max", "memory.high"), "memory.current", "inactive_file"),
    Version("memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_inactive_file"),
)


def _read(path: str | Path) -> str:
    """A small file, or nothing. This takes a fraction of the time of `Path.read_text`."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read(1 << 16))
    return ""


def _own_path(membership: str, controller: str) -> list[str]:
    for line in membership.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controller in controllers.split(","):
            return [name for name in path.split("/") if name not in ("", "..")]
    return []


@lru_cache(1)
def _groups(root: Path, membership: str) -> list[tuple[str, Version]]:
    """The folders of the process's own group and of its ancestors, where they count memory."""
    groups = []
    for version in VERSIONS:
        mount = root / version.controller
        path = _own_path(membership, version.controller)
        while path and not os.path.isdir(mount.joinpath(*path)):
            del path[0]  # A container may have its own group mounted as the root.
        folders = (mount.joinpath(*path[:depth]) for depth in range(len(path) + 1))
        groups += [(str(own), version) for own in folders if _read(own / version.use)]
    return groups


def _left_in(folder: str, version: Version) -> float:
    """Idle page cache counts as use, but gives way on demand."""
    limits = (_read(f"{folder}/{name}").strip() for name in version.limits)
    limit = min((int(text) for text in limits if text.isdigit()), default=UNLIMITED)
    if limit >= UNLIMITED:
        return math.inf
    used = int(_read(f"{folder}/{version.use}") or 0)
    words = _read(f"{folder}/memory.stat").split()
    statistics = dict(zip(words[::2], words[1::2], strict=False))
    return limit - used + int(statistics.get(version.idle_cache, 0))


def bytes_left(root: Path, membership: Path) -> float:
    """The least that any group leaves, given where groups are mounted and the list of our own."""
    groups = _groups(root, _read(membership))
    return min((_left_in(*group) for group in groups), default=math.inf)
