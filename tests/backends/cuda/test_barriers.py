"""The kernels' answers do not depend on the order of warps, and each barrier is needed for that."""

import faulthandler
import os
import signal
from enum import IntEnum
from functools import partial
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from gpusvm._backends import cuda_backend
from gpusvm._backends.cuda import launch

from ...emulator.kernels import DEADLOCK
from ...support import primitive_checks as primitives

SCHEDULES = (1, 2, 0)  # see cuda_on_cpu.hpp
CHECKS = {
    "dense.cuh": primitives.check_tiles_and_products,
    "items.cuh": primitives.check_tiles_and_products,
    "sparse.cuh": partial(primitives.check_tiles_and_products, layout="csr"),
    "selection.cu": primitives.check_selection,
    "pair_updates.cuh": partial(primitives.check_subproblems, form="nu"),
    "subproblem.cu": partial(primitives.check_subproblems, form="nu"),
}
BARRIERS = [
    pytest.param(path.name, line.strip(), id=line.split("// ")[1])
    for path in sorted(Path(launch.__file__).parent.glob("*.cu*"))
    for line in path.read_text().splitlines()
    if "__syncthreads" in line
]


class Seen(IntEnum):
    """What came of a check. Each is also the exit status of the process that ran it."""

    RIGHT = 10
    WRONG = 11  # or not what the unedited kernel gives
    DEADLOCK = 12  # by the emulator's own diagnosis
    NOTHING = 13  # a crash, a time-out or any other error, such as the compiler's


def judge(check, backend, expected):
    try:
        assert_array_equal(check(backend), expected)
    except AssertionError:
        return Seen.WRONG
    except RuntimeError as error:
        return Seen.DEADLOCK if str(error) == DEADLOCK else Seen.NOTHING
    return Seen.RIGHT


def judge_apart(check, expected, seconds=40):
    """A race may read a wild index or never end, so this takes a process of its own."""
    backend = cuda_backend()  # A forked child may not open a GPU.
    child = os.fork()
    if child == 0:
        seen = Seen.NOTHING
        try:
            faulthandler.disable()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(seconds)
            seen = judge(check, backend, expected)
        finally:
            os._exit(seen)
    _, status = os.waitpid(child, 0)
    code = os.waitstatus_to_exitcode(status)
    return Seen(code) if code in list(Seen) else Seen.NOTHING


@pytest.mark.parametrize("file", CHECKS)
def test_warp_order_changes_nothing(emulated, file):
    results = []
    for schedule in SCHEDULES:
        emulated.state.schedule = schedule
        results.append(CHECKS[file](cuda_backend()))
        assert_array_equal(results[-1], results[0])


@pytest.mark.slow
@pytest.mark.parametrize(("file", "line"), BARRIERS)
def test_a_missing_barrier_is_caught(emulated, file, line):
    expected = CHECKS[file](cuda_backend())

    def in_each_order():
        for schedule in SCHEDULES:
            emulated.state.schedule = schedule
            yield judge_apart(CHECKS[file], expected)

    assert set(in_each_order()) == {Seen.RIGHT}
    # A barrier that also votes keeps its vote, within each warp.
    weaker = line.replace("__syncthreads();", "")
    weaker = weaker.replace("__syncthreads_or(", "__ballot_sync(ALL_LANES, ")
    emulated.state.edit = lambda code: code.replace(line, weaker)
    assert any(seen in (Seen.WRONG, Seen.DEADLOCK) for seen in in_each_order())


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement",
    ["*(volatile int*)8 = 0;", "for (volatile int forever = 1; forever;) {}", "not C++"],
    ids=["crash", "time-out", "compiler"],
)
def test_a_kernel_that_gives_no_answer_does_not_count_as_caught(emulated, statement):
    assert judge_apart(primitives.check_selection, None) is Seen.RIGHT
    line = "if (scanner > 0) return;"
    emulated.state.edit = lambda code: code.replace(line, statement)
    assert judge_apart(primitives.check_selection, None, seconds=8) is Seen.NOTHING
