"""Tampering with a model file."""

import json

import numpy as np


def edit_archive(path, edit):
    """Write the file again, after `edit(header, members)` has changed those in place."""
    with np.load(path) as archive:
        members = dict(archive)
    header = json.loads(members.pop("header").tobytes())
    edit(header, members)
    with path.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **members)
