"""From a caller's arguments to one checked `Dataset`. Start at `dataset.py`."""
