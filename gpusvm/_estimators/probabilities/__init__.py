"""From decision values to probabilities. Start at `calibration.py`."""
