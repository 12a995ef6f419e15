"""What adapting gives on new patients, over HTTP and over repeated splits."""

import argparse
import csv
import io
import tempfile
import time
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from benchmarks import servers
from benchmarks.reference import Row, column, post
from benchmarks.result_tables import publish
from coverset.conformal.metrics import class_coverage
from coverset.images import open_labelled
from coverset.training.folds import deal

_NAMES = (f"adapted-{number}" for number in count())
# The splits share their images, so the server remembers what its engine gave for each. That changes only the time.
_REMEMBERING = """
import hashlib
from coverset.inference.cpu.onnx_engine import OnnxEngine
start, run, known = OnnxEngine.__init__, OnnxEngine.run, {}
def starting(self, vit, plan, views):
    start(self, vit, plan, views)
    self.is_int8 = plan is not None
def remembering(self, pixels):
    if (key := (self.is_int8, hashlib.sha256(pixels.tobytes()).digest())) not in known:
        known[key] = run(self, pixels)
    return known[key]
OnnxEngine.__init__, OnnxEngine.run = starting, remembering
from coverset.cli import main
main()
"""


@dataclass(frozen=True)
class Data:
    images: list[bytes]
    labels: np.ndarray
    patients: np.ndarray
    classes: Sequence[str]

    @classmethod
    def read(cls, *archives: Path, without: str = "") -> "Data":
        rows = []
        for archive in archives:
            with open_labelled(archive) as labelled:
                rows += [
                    (each.file.read(), labelled.classes[each.label], each.patient or each.file.name)
                    for each in labelled.images
                ]
        images, names, patients = zip(*(row for row in rows if row[1] != without), strict=True)
        classes, labels = np.unique(names, return_inverse=True)
        return cls(list(images), labels, np.unique(patients, return_inverse=True)[1], classes.tolist())

    def archive(self, rows: np.ndarray) -> bytes:
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            table = csv.writer(text := io.StringIO())
            table.writerow(["file", "label", "patient"])
            for row in rows:
                archive.writestr(f"{row}.png", self.images[row])
                table.writerow([f"{row}.png", self.classes[self.labels[row]], f"p{self.patients[row]}"])
            archive.writestr("labels.csv", text.getvalue())
        return packed.getvalue()

    def split(self, seed: int, patients: int | None) -> tuple[np.ndarray, np.ndarray]:
        """A quarter of the patients test, and the rest or some of them are uploaded."""
        random = np.random.default_rng(seed)
        tests = deal(self.labels, self.patients, [0.25], random) == 0
        rest = np.flatnonzero(~tests)
        share = min(1, (patients or np.inf) / len(set(self.patients[rest])))
        return rest[deal(self.labels[rest], self.patients[rest], [share], random) == 0], np.flatnonzero(tests)


@contextmanager
def lab(base: Path) -> Iterator[servers.Server]:
    with tempfile.TemporaryDirectory() as home:
        Path(home, base.name).symlink_to(base.resolve())
        settings = {"COVERSET_MODELS": home, "COVERSET_STORE": f"{home}/.store", "COVERSET_REFERENCE_MODELS": "false"}
        with servers.start(["-c", _REMEMBERING, "serve"], "/health/live", COVERSET_PROCESSES=1, **settings) as server:
            yield server


def adapt(address: str, archive: bytes, **form: object) -> dict[str, Any]:
    with httpx.Client(base_url=address, trust_env=False, timeout=600) as client:
        form = {"name": next(_NAMES), **form}
        return result_of(client, client.post("/v1/models", files={"archive": archive}, data=form))


def result_of(client: httpx.Client, submitted: httpx.Response) -> dict[str, Any]:
    job = submitted.raise_for_status().json()
    while not job["finished_at"]:
        time.sleep(0.05)
        job = client.get(f"/v1/jobs/{job['id']}").json()
    if not job["result"]:
        raise RuntimeError(job["error"])
    return dict(job["result"])


def trial(address: str, data: Data, splits: int, patients: int | None, **form: object) -> str:
    """At 90%: the share of single answers, the set size, and the mean coverage of the worst class."""
    singles, sizes, covered = [], [], []
    for seed in range(splits):
        uploaded, tests = data.split(seed, patients)
        model = adapt(address, data.archive(uploaded), coverage="0.9", **form)["model"]
        answers = post(f"{address}/v1/models/{model}/predictions/batch", [data.images[row] for row in tests], 0.9)
        httpx.delete(f"{address}/v1/models/{model}", trust_env=False)
        labels, in_set = (
            [each["label"] for each in answers[0]["classes"]],
            np.zeros((len(tests), len(data.classes)), bool),
        )
        in_set[:, [*map(data.classes.index, labels)]] = column(answers, "in_set")
        singles.append(np.mean([answer["decision"] == "single" for answer in answers]))
        sizes.append(in_set.sum(axis=1).mean())
        covered.append(class_coverage(in_set, data.labels[tests], data.patients[tests]))
    return f"{np.mean(singles):.0%}, {np.mean(sizes):.2f}, {np.nanmean(covered, axis=0).min():.0%}"


def compare(address: str, name: str, data: Data, base: str, sizes: Sequence[int | None], splits: int) -> Iterator[Row]:
    for patients in sizes:
        row: Row = {
            "data": name,
            "base": base,
            "patients": len(set(data.patients[data.split(0, patients)[0]])),
            "splits": splits,
        }
        row |= {
            way: trial(address, data, splits, patients, base=base, exact=exact)
            for way, exact in [("default", False), ("exact=true", True)]
        }
        print(row, flush=True)
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bases", type=Path, nargs="*", help="Bundles to try beside the reference models.")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--splits", type=int, default=2)
    options = parser.parse_args()
    folder, reference = options.data, [servers.ROOT / "models" / name for name in ("blood-cells", "breast-idc")]
    bccd = Data.read(folder / "other-labs" / "bccd.zip", without="basophil")
    # The reference model was trained on the other archive's patients.
    idc = Data.read(*(folder / "breast-idc" / name for name in ("calibration.zip", "test.zip")))
    cric = Data.read(folder / "cric" / "cells.zip")
    rows: list[Row] = []
    for base in [*reference, *options.bases]:
        with lab(base) as server:
            rows += (
                compare(server.address, "BCCD", bccd, base.name, [None], 20 * options.splits)
                if base == reference[0]
                else []
            )
            rows += compare(server.address, "breast-idc", idc, base.name, [20, 40], options.splits)
            rows += compare(server.address, "breast-idc", idc, base.name, [None], 3 * options.splits)
            rows += compare(server.address, "CRIC", cric, base.name, [20, 40, None], options.splits)
    rows.sort(key=lambda row: str(row["data"]))
    publish("adapting", {"Single answers, set size and the worst class's coverage, at 90%": rows})


if __name__ == "__main__":
    main()
