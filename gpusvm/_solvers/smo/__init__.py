"""Two-level sequential minimal optimisation. Start at `loop.py`."""
