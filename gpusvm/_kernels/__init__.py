"""Kernel values: their formulas, the layout of the rows, caching and precision."""
