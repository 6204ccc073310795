"""The arrays of an .npz archive. Each size that it claims is checked before memory is taken."""

import math
import reprlib
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from .files import FREELY_UNPACKED


def _read_array(archive: ZipFile, member: ZipInfo) -> np.ndarray:
    name = reprlib.repr(member.filename)
    with archive.open(member) as file:
        if npy.read_magic(file) != (1, 0):
            raise ValueError(f"{name} is not an array that gpusvm writes")
        shape, _, dtype = npy.read_array_header_1_0(file)
        claimed = math.prod(shape) * max(dtype.itemsize, 1)
        # An array that ended early would also leave the member's checksum unread.
        if not dtype.hasobject and claimed != member.file_size - file.tell():
            raise ValueError(f"{name} is damaged: it does not hold the {claimed:,} bytes it claims")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def read_arrays(contents: bytes) -> dict[str, np.ndarray]:
    """Every member, by its name."""
    with ZipFile(BytesIO(contents)) as archive:
        members = archive.infolist()
        # zipfile unpacks the other kinds whole, whatever size they state.
        if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
            raise ValueError("a member is packed in a way that NumPy does not use")
        if sum(member.file_size for member in members) > max(FREELY_UNPACKED, len(contents)):
            raise ValueError(f"it unpacks to over the limit of {FREELY_UNPACKED / 1e6:,.0f} MB")
        arrays = {}
        for member in members:
            if (name := member.filename.removesuffix(".npy")) in arrays:
                raise ValueError(f"the member {reprlib.repr(name)} is repeated")
            arrays[name] = _read_array(archive, member)
    return arrays
