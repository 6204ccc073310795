"""The linear solver, which holds weights, so that a pass costs only the entries of X.

It minimises penalty(w) + Σ loss(target - x·w) by an augmented Lagrangian method, whose
subproblems take semismooth Newton steps. Start at `lagrangian.py`.

design.py       the rows of each problem of a batch, and products with them
losses.py       all that is known of each row: its residual and its multiplier
penalties.py    the same for each weight
newton.py       a step's direction, and its length
objective.py    what LinearSVC and LinearSVR minimise
part.py         their rows on one device
primal.py       their batches and their goal, and audit.py their check
dual.py         the kernel models' problems, when the kernel is linear
"""
