"""Each CUDA kernel's effect, by the CPU backend, which is fast enough for whole workloads.

A twin takes the launch's arguments by name, and returns what its cost depends on.
"""

from typing import Any

import numpy as np

from gpusvm._backends import cpu_backend
from gpusvm._backends.types import JOB, Computed, Features, Link, Stored, Variables, WorkingSets

Arguments = dict[str, Any]
SECTOR = 32
STEPS = 4
NEVER = 1 << 40  # A GPU does not extrapolate.
_CODES: dict[int, np.ndarray] = {}  # the CPU's, by the address of the GPU's


def _variables(a: Arguments) -> Variables:
    rows = a.get("rows", np.zeros(len(a["scores"]), np.int64))
    return Variables(rows, a["scores"], a["coefficients"], a["linear"], a["lower"], a["upper"])


def _requests(a: Arguments) -> np.ndarray:
    return np.asarray(a["requests" if "requests" in a else "orders"])


def _trimmed(a: Arguments) -> np.ndarray:
    """The jobs, less the sources whose weights are trailing zeros."""
    jobs = np.array(a["jobs"], JOB)
    for job in jobs if a["columns"] == 1 else ():
        own = a["weights"][0, job["source_start"] :][: job["source_count"]]
        job["source_count"] = np.flatnonzero(own).max(initial=-1) + 1
    return jobs


def _shape(a: Arguments, jobs: np.ndarray, targets: int) -> Arguments:
    panels, steps = -(-jobs["target_count"] // targets), -(-jobs["source_count"] // 64)
    values = jobs["target_count"] * jobs["source_count"] * (1 + jobs["mirrored"])
    return {
        "patch": targets * 64 // 256,
        "tiles": int(panels @ steps),
        "longest": int(min(steps.max(initial=0), -(-a["span"] // 64))),
        "bytes": 0 if a["columns"] else int(values.sum()) * a["values"].itemsize,
    }


def _evaluate(a: Arguments, source: Any, jobs: np.ndarray) -> None:
    lists = a["targets"], a["sources"]
    if a["columns"]:
        cpu_backend().products(source, *lists, a["weights"], jobs, a["sums"])
    else:
        cpu_backend().tiles(source, *lists, jobs, a["values"])


def computed_tiles(a: Arguments) -> Arguments:
    """Of dense rows."""
    assert a["left_indptr"] is None
    sides = (Features(a[f"{side}_values"], a[f"{side}_shift"]) for side in ("left", "right"))
    source, jobs = Computed(*sides, Link(a["link"]), a["scale"], a["degree"]), _trimmed(a)
    _evaluate(a, source, jobs)
    size = a["left_values"].itemsize
    shape = _shape(a, jobs, 512 // size if "partials" in a else 64)
    return shape | {"layout": "dense", "width": a["width"], "double": size == 8}


def quantised_tiles(a: Arguments) -> Arguments:
    """The CPU reads no other form of the rows than its own codes."""
    sides = []
    for side, unit in (("left", a["unit"]), ("right", 1.0)):
        codes = _CODES[a[f"{side}_words"].ctypes.data]
        sides.append(Features(codes, a[f"{side}_shift"], unit, codes))
    source, jobs = Computed(*sides, Link(a["link"]), a["scale"], a["degree"]), _trimmed(a)
    _evaluate(a, source, jobs)
    shape = _shape(a, jobs, 512 // (size := a["left_shift"].itemsize))
    return shape | {"layout": "quantised", "width": a["words"], "double": size == 8}


def stored_tiles(a: Arguments) -> Arguments:
    """Memory is read by the sector, however few of its values are wanted."""
    _evaluate(a, Stored(a["matrix"], a["starts"], a["block"], a["column"]), jobs := _trimmed(a))
    shape = _shape(a, jobs, 64)
    for first, count, _, sources, *_ in jobs.tolist():
        rows = a["targets"][first : first + count]
        sectors = (a["block"][rows] << 40) + a["column"][rows] * a["matrix"].itemsize // SECTOR
        shape["bytes"] += SECTOR * len(np.unique(sectors)) * sources
    return shape


def multiplied_tiles(a: Arguments) -> Arguments:
    """Of the RBF kernel. It spoils the totals, which nothing reads again."""
    assert a["link"] == Link.EXP2
    (job,), values = a["jobs"], a["totals"]
    values *= values.dtype.type(a["scale"])
    values += a["left_shift"][a["targets"][job["target_start"] :][: job["target_count"]]]
    values += a["right_shift"][a["sources"][job["source_start"] :][: job["source_count"]], None]
    np.exp2(np.minimum(values, 0, out=values), out=values)

    def view(out: np.ndarray, shape: tuple[int, ...], *strides: str) -> np.ndarray:
        steps = [job[name] * out.itemsize for name in strides]
        return np.lib.stride_tricks.as_strided(out[job["out_start"] :], shape, steps)

    if a["columns"]:
        sums = a["weights"][:, job["source_start"] :][:, : job["source_count"]] @ values
        view(a["sums"], sums.shape, "column_stride", "row_stride")[...] += sums
    else:
        view(a["values"], values.shape, "column_stride", "row_stride")[...] = values
        mirror = view(a["values"], values.shape, "row_stride", "column_stride")
        for first in range(0, len(values) * job["mirrored"], 64):
            mirror[first : first + 64] = values[first : first + 64]
    shape = _shape(a, a["jobs"], 64)
    return shape | {"bytes": shape["bytes"] + values.nbytes}


def add_partials(a: Arguments) -> Arguments:
    """The product's twin has added its sums already."""
    return {"bytes": a["partials"].nbytes}


def convert_rows(a: Arguments) -> Arguments:
    """Of dense rows."""
    dtype = a["values" if a["out"] is None else "out"].dtype
    rows, a["norms"][...] = cpu_backend().convert(a["values"], a["centre"], dtype)
    if a["out"] is not None:
        a["out"][...] = rows
    return {"bytes": a["values"].nbytes + rows.nbytes}


def quantise_rows(a: Arguments) -> Arguments:
    """One pass over the rows."""
    codes = cpu_backend().quantise(a["values"], a["unit"], a["slack"], a["lowest"])
    if codes is not None:
        _CODES[a["words"].ctypes.data] = codes
        steps = codes.view(np.int16)[:, : a["width"]] - a["lowest"].astype(np.int16)
    a["missed"][0] = codes is None or steps.view(np.uint16).max() > 255
    return {"bytes": a["values"].nbytes + a["words"].nbytes}


def select_sets(a: Arguments) -> Arguments:
    """A thread's reads follow one another."""
    requests, unused = _requests(a), np.empty((0, 0))
    sets = WorkingSets(
        a["members"], a["member_rows"], unused[None], unused.astype(np.int64), unused
    )
    cpu_backend().select(_variables(a), sets, requests, a["groups"])
    scanners = a["size"] // (4 * a["groups"]) * a["threads"] // 8
    reads = -(-int(requests["count"].max()) * a["sides"] // scanners)
    return {"bytes": 40 * a["sides"] * int(requests["count"].sum()), "reads": reads + 3}


def screen_rows(a: Arguments) -> Arguments:
    """One pass over the variables."""
    requests, extremes = _requests(a), a["extremes" if "extremes" in a else "windows"]
    a["counts"][...] = cpu_backend().screen(_variables(a), requests, extremes, a["active"])
    return {"bytes": 40 * a["sides"] * int(requests["count"].sum())}


def _cells(a: Arguments) -> Any:
    from gpusvm._backends.types import Cells  # The baseline has none.

    sets = WorkingSets(a["members"], a.get("member_rows"), None, None, None)
    return Cells(sets, a["before"], *map(a.get, ("changes", "cell_reports", "centres", "draws")))


def deal_cells(a: Arguments) -> Arguments:
    """A thread reads its part of the pool twice."""
    variables = Variables(a["rows"], None, a["coefficients"], None, None, None)
    cpu_backend().deal(variables, a["pool"], a["nearness"], _cells(a))
    return {"reads": 4 * -(-a["pool_size"] // a["threads"])}


def shorten_moves(a: Arguments) -> Arguments:
    """A thread reads its slots twice, and finding the lengths takes as long as 16 reads."""
    variables = Variables(a["scores"], a["scores"], a["coefficients"], a["linear"], None, None)
    cpu_backend().join(variables, _cells(a), a["report"])
    return {"reads": 5 * -(-a["members"].size // a["threads"]) + 16}


def add_changes(a: Arguments) -> Arguments:
    """The last twin has added them already."""
    return {"bytes": 2 * (a["changes"].nbytes + a["scores"].nbytes)}


def solve_subproblems(a: Arguments) -> Arguments:
    """A launch lasts as long as its longest subproblem."""
    sets = WorkingSets(a["members"], a["member_rows"], a["blocks"], a["moved_rows"], a["moved_by"])
    given, report = (_variables(a), sets, _requests(a), a["groups"], a["reduction"]), a["reports"]
    before = report[:, STEPS].copy() if "size" in a else 0
    if "size" in a:
        from gpusvm._backends.cpu import primitives  # The baseline has no such module.

        primitives.solve_subproblems(*given, a["relaxation"], report, NEVER)
    else:
        report[...] = cpu_backend().solve_subproblems(*given)
    held = a["blocks"][0].nbytes * len(report)
    steps = int((report[:, STEPS] - before).max())
    return {"pair updates": steps, "double": a["blocks"].itemsize == 8, "block bytes": held}
