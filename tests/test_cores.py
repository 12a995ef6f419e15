import os

import pytest

from coverset import cores


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000", "memory.max": "4096"}, (3, 4096)),
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "max 100000"}, (1, None)),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, (64, None)),
        (
            "4:cpu,cpuacct:/docker/unseen\n3:memory:/docker/unseen",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "99"},
            (4, 99),
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, (64, None)),
    ],
    ids=["version 2", "a parent's limit", "no limit", "version 1", "version 1 without a limit"],
)
def test_a_containers_limits_are_read(tmp_path, monkeypatch, request, membership, files, expected):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.delenv("COVERSET_CORES", raising=False)
    cores.cpu_quota.cache_clear()
    request.addfinalizer(cores.cpu_quota.cache_clear)
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    assert (cores.core_count(), cores.memory_bytes()) == (expected[0], expected[1] or machine)
