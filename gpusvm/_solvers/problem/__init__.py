"""The dual problem, the five models that reduce to it, and its solutions."""
