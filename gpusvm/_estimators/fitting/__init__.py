"""From a `Dataset` to a `FittedModel`. Start at `fit.py`."""
