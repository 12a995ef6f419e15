"""How many cores and how much memory there are to work with, in a container too."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUPS, MEMBERSHIPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def core_count() -> int:
    """COVERSET_CORES is for a share that the system doesn't enforce, such as a Kubernetes request."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(os.environ.get("COVERSET_CORES") or math.ceil(min(usable, cpu_quota()))))


@cache
def cpu_quota() -> float:
    """In cores. A container sees all of its machine's, and is stalled if it uses more than this."""
    limits = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((quota / period for quota, period in limits), default=math.inf)


def memory_bytes() -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's control group and each above it. Version 2 has no controller."""
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        for folder in [Path(group), *Path(group).parents] if controller in controllers.split(",") else []:
            with suppress(OSError):
                path = CGROUPS / controller / folder.relative_to("/")
                words = [word for file in files for word in (path / file).read_text().split()]
                if all(word.isdigit() for word in words):
                    yield [*map(int, words)]
