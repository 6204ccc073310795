"""Dask clusters on loopback."""

import time
from contextlib import contextmanager

import numpy as np
import pytest

distributed = pytest.importorskip("distributed", reason="Dask comes with the dask extra")
dask, da = map(pytest.importorskip, ("dask", "dask.array"))

LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # Its HTTP port must not be fixed.
}


@contextmanager
def threaded_client(workers=2, threads=1, **options):
    """Workers in this process, which start at once and see what a test patches."""
    shape = {"n_workers": workers, "threads_per_worker": threads, "processes": False}
    with (
        distributed.LocalCluster(**shape, **LOOPBACK) as started,
        distributed.Client(started, **options) as connected,
    ):
        yield connected


def chunked(X, *cuts, make=lambda rows: rows):
    """Dense or sparse rows as a Dask array, cut at these rows."""
    parts = [X[start:stop] for start, stop in zip((0, *cuts), (*cuts, None), strict=True)]
    meta = np.empty((0, 0), X.dtype)
    lazy = [da.from_delayed(dask.delayed(make)(part), part.shape, meta=meta) for part in parts]
    return da.concatenate(lazy)


def assert_nothing_is_left(client):
    def held(dask_worker):
        return [*dask_worker.state.actors, *dask_worker.data]

    for _ in range(200):  # Dask forgets a little later.
        left = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
        if not (left := left + [key for keys in client.run(held).values() for key in keys]):
            break
        time.sleep(0.05)
    assert left == []
