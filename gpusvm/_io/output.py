"""Where written bytes go: a file is replaced once the new one is whole, and a stream is fed."""

import errno
import os
import re
import shutil
import stat
import sys
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import IO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

DESCRIPTOR = re.compile(r"/(?:dev|proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<number>\d+)")


def _follow(path: Path) -> Path:
    """Where links lead. A descriptor is the end, although it too may link to a file."""
    with suppress(FileNotFoundError):
        path.stat()  # Raises on a loop of links.
    path = path.parent.resolve() / path.name
    if path.is_symlink() and not DESCRIPTOR.fullmatch(str(path)):
        return _follow(path.parent / path.readlink())
    return path


@contextmanager
def _naming(path: PathLike) -> Iterator[None]:
    """Let errors name the path as it was given."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def _obstacle(target: Path) -> int | None:
    """The number of the error that writing would meet."""
    if target.is_dir():
        return errno.EISDIR
    if target.exists():
        return None if os.access(target, os.W_OK) else errno.EACCES
    if not target.parent.is_dir():
        return errno.ENOENT
    return None if os.access(target.parent, os.W_OK) else errno.EACCES


@dataclass(frozen=True)
class Destination(os.PathLike[str]):
    """An output's name, and the place that it was found to mean. That is not looked up again."""

    name: str
    target: Path

    @classmethod
    def of(cls, path: PathLike) -> "Destination":
        """Find the place."""
        if isinstance(path, Destination):
            return path
        with _naming(path):
            return cls(os.fspath(path), _follow(Path(path)))

    def __fspath__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name

    def would_change(self, other: os.stat_result) -> bool:
        """Whether this is that regular file, under any of its names."""
        if not (stat.S_ISREG(other.st_mode) and self.target.exists()):
            return False
        return os.path.samestat(self.target.stat(), other)

    def check(self) -> None:
        """Raise now the OSError that writing can be seen to meet."""
        if not DESCRIPTOR.fullmatch(str(self.target)) and (number := _obstacle(self.target)):
            raise OSError(number, os.strerror(number), self.name)


@contextmanager
def _feeding(target: Path | int, mode: str) -> Iterator[IO[bytes]]:
    """Write into something, after what has been printed. Only the buffer is sure to seek."""
    yield (buffer := BytesIO())
    for printed in filter(None, (sys.stdout, sys.stderr)):
        printed.flush()
    with open(target, mode, closefd=isinstance(target, Path)) as file:
        file.write(buffer.getbuffer())


def _overwrite(target: Path, contents: bytes) -> None:
    """Write in place. The file grows first, so that a full disk spoils none of the old bytes."""
    size = target.stat().st_size
    try:
        with open(target, "ab") as file:
            file.write(contents[size:])
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        os.truncate(target, size)
        raise
    with open(os.open(target, os.O_WRONLY), "wb") as file:
        file.write(contents[:size])
        file.truncate(len(contents))


@contextmanager
def _overwriting(target: Path) -> Iterator[IO[bytes]]:
    yield (buffer := BytesIO())
    _overwrite(target, buffer.getvalue())


def _inherit(draft: Path, target: Path) -> None:
    """Take on a file's group, owner and mode, as far as they can be had."""
    with suppress(OSError):
        old = target.stat()
        if sys.platform != "win32":
            os.chown(draft, -1, old.st_gid)
            os.chown(draft, old.st_uid, -1)
    with suppress(OSError):
        shutil.copymode(target, draft)


@contextmanager
def _replacing(target: Path) -> Iterator[IO[bytes]]:
    draft, mode = target.with_name(f".{uuid.uuid4().hex}.part"), 0o600 if target.exists() else 0o666
    try:
        # Opened by number, so that gzip finds no name to record.
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            _inherit(draft, target)
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            draft.replace(target)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.EPERM):
                raise
            # A mount point, or another's file in a sticky folder.
            _overwrite(target, draft.read_bytes())
    finally:
        draft.unlink(missing_ok=True)


def _route(target: Path) -> AbstractContextManager[IO[bytes]]:
    if descriptor := DESCRIPTOR.fullmatch(str(target)):
        # Opening one of ours anew would give it a position of its own.
        ours = descriptor["process"] in (None, str(os.getpid()))
        return _feeding(int(descriptor["number"]), "wb") if ours else _feeding(target, "ab")
    if target.exists() and not target.is_file():
        return _feeding(target, "wb")
    if target.exists() and not os.access(target.parent, os.W_OK):
        return _overwriting(target)
    return _replacing(target)


@contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """A binary file whose contents reach `path` only if the block ends without an error."""
    destination = Destination.of(path)
    destination.check()
    with _naming(path), _route(destination.target) as file:
        yield file
