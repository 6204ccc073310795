"""From dual problems to audited solutions. Start at `engine.py`.

problem/        what is solved, and what a solution is
plan/           the cost model, which chooses precision, storage, method and sizes
checks/         the audit, the precision rule, and the test for an unbounded problem
smo/            the main method; its outer loop is `smo/loop.py`
linear/         Newton's method on the weights, for the linear models and the linear kernel
other_methods/  projected gradient
methods.py      runs the method that a plan names
margins.py      tolerances for the ν and one-class models
clock.py, progress.py, stages.py    time limits, step counts, and stages for callbacks
"""
