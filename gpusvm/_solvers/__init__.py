"""The dual problem, the formulations that reduce to it, and its solvers."""
