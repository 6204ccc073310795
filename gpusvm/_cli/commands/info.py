"""`gpusvm info`."""

from argparse import Namespace

from ..._io.versions import show_versions


def run(options: Namespace) -> None:
    """Print versions, and which devices work."""
    show_versions()
