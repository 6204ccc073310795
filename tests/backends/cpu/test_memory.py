"""The memory that containers, ulimit and Dask workers leave."""

import sys
from unittest.mock import Mock

import pytest

from gpusvm._backends.cpu import CpuBackend, memory, threads

from ...support.processes import python


@pytest.mark.parametrize(
    "files",
    [
        {
            "memory.max": "1000\n",
            "memory.current": "990\n",
            "memory.stat": "anon 200\nfile 790\ninactive_file 700\nactive_file 90\n",
        },
        {
            "memory/memory.limit_in_bytes": "1000\n",
            "memory/memory.usage_in_bytes": "990\n",
            "memory/memory.stat": "inactive_file 5\ntotal_cache 790\ntotal_inactive_file 700\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_idle_page_cache_is_free(tmp_path, monkeypatch, files):
    monkeypatch.setattr(memory, "CGROUP", tmp_path)
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert memory.available_bytes() == 710


V2 = ("", "memory.max", "memory.current", "max")
V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", 2**63 - 4096)


@pytest.mark.parametrize(
    ("membership", "version"),
    [
        ("0::/slurm/job:1/step\n", V2),
        ("0::/docker/abc/slurm/job:1/step\n", V2),
        ("0::/slurm/job:1/step\n", ("", "memory.high", "memory.current", "max")),
        ("5:cpu:/other\n4:memory:/slurm/job:1/step\n0::/other\n", V1),
        ("4:hugetlb,memory:/docker/abc/slurm/job:1/step\n", V1),
    ],
    ids=["v2", "v2 in a container", "throttled", "v1", "v1 in a container"],
)
def test_the_tightest_control_group_counts(tmp_path, monkeypatch, membership, version):
    controller, limit, use, unlimited = version
    monkeypatch.setattr(memory, "CGROUP", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "cgroup")
    memory.MEMBERSHIP.write_text(membership)

    def set_group(path, most, used):
        (folder := tmp_path / controller / path).mkdir(parents=True, exist_ok=True)
        (folder / limit).write_text(f"{most}\n")
        (folder / use).write_text(f"{used}\n")

    for path in (".", "slurm", "slurm/job:1", "slurm/job:1/step"):
        set_group(path, unlimited, 100)
    set_group("other", 10, 5)
    assert memory.available_bytes() > 1e6
    set_group("slurm/job:1/step", 1000, 100)
    assert memory.available_bytes() == 900
    set_group("slurm", 5000, 4700)
    assert memory.available_bytes() == 300
    set_group(".", 6000, 6001)
    assert memory.available_bytes() == 0


CAPPED = """
import numpy as np, psutil, resource
from gpusvm._backends import cpu_backend
cpu_backend().free_bytes()
cap = psutil.Process().memory_info().{use} + (200 << 20)
resource.setrlimit(resource.{limit}, (cap, cap))
free = cpu_backend().free_bytes()
taken = np.empty(free - (10 << 20), np.uint8)
print(free >> 20, cpu_backend().free_bytes() >> 20)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's limits are read")
@pytest.mark.parametrize(("limit", "use"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_what_is_free_under_ulimit_can_be_had(limit, use):
    before, after = map(int, python(CAPPED.format(limit=limit, use=use)).split())
    assert 190 <= before <= 200 and after <= 10


def test_asking_for_memory_does_not_load_dask(monkeypatch):
    monkeypatch.delitem(sys.modules, "distributed", raising=False)
    assert memory.available_bytes() > 1e6
    assert "distributed" not in sys.modules


@pytest.mark.slow
@pytest.mark.parametrize(("tasks", "allowed"), [(1, 1), (1, 16), (4, 1)])
def test_a_dask_workers_limit_bounds_the_budget(monkeypatch, tasks, allowed):
    distributed = pytest.importorskip("distributed", reason="Dask comes with the dask extra")
    monkeypatch.setattr(threads, "cores", lambda: 16)
    monkeypatch.setattr(threads, "thread_limit", lambda: allowed)
    monkeypatch.setattr(memory, "_left_by_cgroups", lambda: 1e12)
    monkeypatch.setattr(memory, "psutil", machine := Mock())
    machine.virtual_memory().available, machine.Process().memory_info().rss = 10**12, 10**8
    options = {"n_workers": 1, "processes": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(
        **options, host="tcp://127.0.0.1", threads_per_worker=tasks, memory_limit=10**9
    ) as client:
        free = client.submit(lambda: CpuBackend().free_bytes()).result()
        assert CpuBackend().free_bytes() == 10**12 * allowed // 16
    assert free == 7e8 / tasks
