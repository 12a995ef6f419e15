"""How many cores to work on."""

import os


def core_count() -> int:
    """COVERSET_CORES is for containers, which see all of their machine's cores whatever their share."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(os.environ.get("COVERSET_CORES") or usable))
