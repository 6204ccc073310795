"""Judging what a solver has found."""
