"""How a batch is to be solved. `planner.py` decides, with the figures in `costs.py`."""
