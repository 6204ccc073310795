"""From dual problems to audited solutions. Start at `engine.py`.

problem/        what is solved, and what a solution is
plan/           the cost model, which chooses precision, storage, method and sizes
checks/         the audit, the precision rule, and the test for an unbounded problem
smo/            the main method; its outer loop is `smo/loop.py`
other_methods/  projected gradient, and an interior-point method for the linear kernel
methods.py      runs the method that a plan names
margins.py      tolerances for the ν and one-class models
clock.py, progress.py, stages.py    time limits, step counts, and stages for callbacks
"""
