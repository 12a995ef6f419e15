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
    described = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name, family = (re.search(rf"{field}\s*: (.+)", described) for field in ("model name", "cpu family"))
    sets = [each for each in ("avx2", "avx512_vnni", "avx512_bf16", "amx_int8") if each in described.split()]
    processor = f"{name[1]}, family {family[1]}" if name and family else platform.machine()
    return f"{os.cpu_count()} cores of {processor} ({', '.join(sets)})"


def publish(name: str, tables: Mapping[str, Table]) -> None:
    RESULTS.mkdir(exist_ok=True)
    record = {"command": f"python -m benchmarks.{name}", "hardware": hardware(), **tables}
    (RESULTS / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n")
    print(record["hardware"])
    for title, rows in tables.items():
        print(f"\n{title}\n")
        for cells in [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]:
            print("|", " | ".join(map(str, cells)), "|")
