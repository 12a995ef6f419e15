"""A benchmark's tables: printed as Markdown for the docs, and kept as JSON with the hardware that made them."""

import json
import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

RESULTS = Path(__file__).parent / "results"

Table = Sequence[Mapping[str, object]]


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{os.cpu_count()} cores of {name[1] if name else platform.machine()}"


def publish(name: str, tables: Mapping[str, Table]) -> None:
    RESULTS.mkdir(exist_ok=True)
    record = {"command": f"python -m benchmarks.{name}", "hardware": hardware(), **tables}
    (RESULTS / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n")
    for title, rows in tables.items():
        print(f"\n{title}\n")
        for cells in [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]:
            print("|", " | ".join(map(str, cells)), "|")
