"""The reference models on their test images, over HTTP: coverage, set sizes, and what is flagged as out of scope."""

import argparse
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks import servers
from benchmarks.load import archived_images
from benchmarks.result_tables import publish
from coverset.conformal.metrics import class_coverage, coverage_band
from coverset.images import open_labelled

Row = dict[str, object]
Answers = list[dict[str, Any]]
MODELS = ("blood-cells", "breast-idc")
OTHERS = {"cric": "cric/cells.zip", "breakhis": "breakhis/subset.zip", **{m: f"{m}/test.zip" for m in MODELS}}
DAMAGE: dict[str, Callable[[Image.Image], Image.Image]] = {
    "blurred by 1% of the side": lambda image: image.filter(ImageFilter.GaussianBlur(image.width / 100)),
    "blurred by 3%": lambda image: image.filter(ImageFilter.GaussianBlur(3 * image.width / 100)),
    "exposure x 0.6": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    "exposure x 1.4": lambda image: ImageEnhance.Brightness(image).enhance(1.4),
}


@dataclass(frozen=True)
class TestSet:
    images: list[bytes]
    labels: np.ndarray
    patients: list[str | None] | None

    @classmethod
    def read(cls, path: Path) -> "TestSet":
        with open_labelled(path) as labelled:
            rows = labelled.images
            patients = [row.patient for row in rows] if labelled.has_patients else None
            return cls([row.file.read() for row in rows], np.array([row.label for row in rows]), patients)


def as_png(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def post(url: str, images: Sequence[bytes], coverage: float = 0.95) -> Answers:
    files = [("images", image) for image in images]
    response = httpx.post(url, files=files, params={"coverage": coverage}, timeout=600, trust_env=False)
    return [result["prediction"] for result in response.raise_for_status().json()["results"]]


def column(answers: Answers, field: str) -> np.ndarray:
    return np.array([[each[field] for each in answer["classes"]] for answer in answers])


def share(answers: Answers, decision: str) -> str:
    return f"{np.mean([answer['decision'] == decision for answer in answers]):.1%}"


def by_class(model: str, test: TestSet, answers: dict[float, Answers]) -> Iterator[Row]:
    flagged = np.array([answer["decision"] == "out_of_scope" for answer in answers[0.95]])
    strict = class_coverage(column(answers[0.95], "in_set") & ~flagged[:, None], test.labels, test.patients)
    for label, each in enumerate(answers[0.95][0]["classes"]):
        own = np.flatnonzero(test.labels == label)
        units = len({test.patients[row] for row in own}) if test.patients else len(own)
        row: Row = {"model": model, "class": each["label"]}
        for asked, found in answers.items():
            low, high = coverage_band(each["guarantee"]["patients"], units, asked)
            observed = class_coverage(column(found, "in_set"), test.labels, test.patients)[label]
            row[f"at {asked:.0%} (band)"] = f"{observed:.1%} ({low:.0%} to {high:.0%})"
        yield row | {"flagged": f"{flagged[own].mean():.1%}", "at 95%, flags as misses": f"{strict[label]:.1%}"}


def overall(model: str, test: TestSet, asked: float, answers: Answers) -> Row:
    accuracy = (column(answers, "probability").argmax(axis=1) == test.labels).mean()
    row = {"model": model, "asked": f"{asked:.0%}", "accuracy": f"{accuracy:.1%}"}
    row["set size"] = f"{column(answers, 'in_set').sum(axis=1).mean():.2f}"
    return {**row, **{kind: share(answers, kind) for kind in ("single", "ambiguous", "empty", "out_of_scope")}}


def strangers(data: Path, model: str, own: list[bytes]) -> Iterator[tuple[str, list[bytes]]]:
    random, size = np.random.default_rng(0), Image.open(io.BytesIO(own[0])).size
    shades = [random.integers(0, 256, 3) if n % 4 == 0 else random.integers(200, 256, 3) for n in range(100)]
    blanks = [shade + random.normal(0, n % 3, (*size, 3)) for n, shade in enumerate(shades)]
    noises = [random.normal(random.uniform(100, 200), random.uniform(20, 100), (*size, 3)) for _ in range(100)]
    for name, arrays in [("blank", blanks), ("noise", noises)]:
        yield name, [as_png(Image.fromarray(array.clip(0, 255).astype(np.uint8))) for array in arrays]
    for name in (name for name in OTHERS if name != model):
        images = archived_images(data / OTHERS[name])
        yield name, [images[row] for row in random.permutation(len(images))[:400]]
    for name, damage in DAMAGE.items():
        yield name, [as_png(damage(Image.open(io.BytesIO(image)).convert("RGB"))) for image in own[::4]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    data, totals, classes, flagged = parser.parse_args().data, [], [], {}
    for model in MODELS:
        test = TestSet.read(data / model / "test.zip")
        with servers.coverset(servers.ROOT / "models" / model) as server:
            url = f"{server.address}/v1/models/{model}/predictions/batch"
            answers = {asked: post(url, test.images, asked) for asked in (0.9, 0.95)}
            totals += [overall(model, test, asked, found) for asked, found in answers.items()]
            classes += by_class(model, test, answers)
            flagged.setdefault(model, {})[model] = share(answers[0.95], "out_of_scope") + " (its own)"
            for name, images in strangers(data, model, test.images):
                flagged.setdefault(name, {})[model] = share(post(url, images), "out_of_scope")
    rows = [{"images": name, **{model: shares[model] for model in MODELS}} for name, shares in flagged.items()]
    publish("reference", {"Overall": totals, "Coverage by class": classes, "Flagged": rows})


if __name__ == "__main__":
    main()
