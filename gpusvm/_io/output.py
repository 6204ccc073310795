"""Where written bytes go: a file is replaced once the new one is whole, and a stream is fed."""

import errno
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
def _feeding(target: Path | int, mode: str) -> Iterator[IO[bytes]]:
    """Write into something, after what has been printed. Only the buffer is sure to seek."""
    yield (buffer := BytesIO())
    for printed in filter(None, (sys.stdout, sys.stderr)):
        printed.flush()
    with open(target, mode, closefd=isinstance(target, Path)) as file:
        file.write(buffer.getbuffer())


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
            shutil.copyfile(draft, target)  # A mount point, or another's file in a sticky folder.
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def writing(path: PathLike) -> Iterator[IO[bytes]]:
    """A binary file whose contents reach `path` only if the block ends without an error."""
    try:
        target = _follow(Path(path))
        if descriptor := DESCRIPTOR.fullmatch(str(target)):
            # Opening one of ours anew would give it a position of its own.
            ours = descriptor["process"] in (None, str(os.getpid()))
            route = _feeding(int(descriptor["number"]), "wb") if ours else _feeding(target, "ab")
        elif target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        elif target.exists() and not (target.is_file() and os.access(target.parent, os.W_OK)):
            route = _feeding(target, "wb")
        else:
            route = _replacing(target)
        with route as file:
            yield file
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
