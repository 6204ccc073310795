"""From a `FittedModel` to decision values. Start at `preparation.py`."""
