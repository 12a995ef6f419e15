"""How long adapting takes over HTTP, and in how much memory."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks import servers
from benchmarks.adapting import adapt
from benchmarks.interfaces import write_archive
from benchmarks.load import archived_images
from benchmarks.result_tables import publish

RUNS = [("blood-cells", 1000), ("breast-idc", 1000), ("breast-idc", 10_000), ("breast-idc", 50_000)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    data, rows = parser.parse_args().data, []
    for base, count in RUNS:
        with tempfile.NamedTemporaryFile() as archive, servers.coverset(servers.ROOT / "models" / base) as server:
            write_archive(Path(archive.name), archived_images(data / base / "test.zip"), ("a", "b", "c"), count)
            with server.watching_memory() as memory:
                started = time.perf_counter()
                adapt(server.address, archive.read(), base=base)
                seconds = time.perf_counter() - started
        rows.append({"base": base, "images": count, "seconds": round(seconds, 1)})
        rows[-1]["MB before, peak"] = f"{memory[0]:.0f}, {max(memory):.0f}"
    publish("adapting_speed", {"From the upload to a model that serves": rows})


if __name__ == "__main__":
    main()
