"""How many single images a second the service can take in, record and answer, if the engine takes no time."""

import argparse
import io

from benchmarks import servers
from benchmarks.load import post_for
from benchmarks.result_tables import publish
from coverset.cores import core_count
from coverset.images import draw

CLIENTS = 128


def measure(processes: int, commit_milliseconds: int, image: bytes, seconds: float) -> dict[str, object]:
    variables = {"COVERSET_PROCESSES": processes, "COMMIT_MILLISECONDS": commit_milliseconds}
    with servers.coverset(servers.ROOT / "models" / "breast-idc", "benchmarks.instant_server", **variables) as server:
        url = f"{server.address}/v1/models/breast-idc/predictions"
        post_for(1, url, [image], CLIENTS)
        before = server.cpu_seconds()
        tally = post_for(seconds, url, [image], CLIENTS)
        used = server.cpu_seconds() - before
    return {
        "processes": processes,
        "ms added to each commit": commit_milliseconds,
        "images/s": round(tally.rate),
        "p99 ms": tally.milliseconds(99),
        "CPU ms an image": round(1000 * used / len(tally.latencies), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=6)
    seconds, cores = parser.parse_args().seconds, core_count()
    draw(0, 0, 96).save(image := io.BytesIO(), "JPEG")
    runs = [*((count, 0) for count in sorted({min(2**power, cores) for power in range(6)})), (cores, 10)]
    publish("scaling", {"An instant engine": [measure(*run, image.getvalue(), seconds) for run in runs]})


if __name__ == "__main__":
    main()
