"""How often a reference model gives another lab's images a wrong `single`, and what the guard against that costs."""

import argparse
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

from benchmarks import servers
from benchmarks.reference import Answers, Row, TestSet, as_png, post, share
from benchmarks.result_tables import publish
from coverset.images import open_labelled

Way = Callable[[str, Sequence[bytes], Sequence[str]], Answers]


def one_by_one(url: str, images: Sequence[bytes], patients: Sequence[str]) -> Answers:
    with httpx.Client(trust_env=False, timeout=60) as client:
        forms = ({"patient": patient} if patient else {} for patient in patients)
        responses = (
            client.post(url, files={"image": image}, data=form) for image, form in zip(images, forms, strict=True)
        )
        return [response.raise_for_status().json() for response in responses]


WAYS: dict[str, Way] = {
    "singly": lambda url, images, patients: one_by_one(url, images, [""] * len(images)),
    "singly, with ids": one_by_one,
    "as a batch": lambda url, images, patients: post(f"{url}/batch", images),
}


def on_fresh_store(model: str, way: Way, images: Sequence[bytes], patients: Sequence[str]) -> Answers:
    with servers.coverset(servers.ROOT / "models" / model) as server:
        return way(f"{server.address}/v1/models/{model}/predictions", images, patients)


def altered(content: bytes, zoom: float = 1, density: tuple[float, float, float] = (1, 1, 1)) -> bytes:
    image = Image.open(io.BytesIO(content)).convert("RGB")
    left, top = ((side - side / zoom) / 2 for side in image.size)
    light = np.asarray(image.crop((left, top, image.width - left, image.height - top))) / 255
    return as_png(Image.fromarray(np.rint(255 * light ** np.array(density)).astype(np.uint8)))


def labs(data: Path) -> Iterator[tuple[str, list[bytes], list[str], list[str]]]:
    """Each lab's name, cells, their true classes and their patients."""
    with open_labelled(data / "lymphocytosis" / "cases.zip") as labelled:
        by_patient: dict[str, list[bytes]] = {}
        for image in labelled.images:
            if len(cells := by_patient.setdefault(str(image.patient), [])) < 3:
                cells.append(image.file.read())
    patients = [patient for patient, cells in by_patient.items() for _ in cells]
    yield (
        "lymphocytosis",
        [cell for cells in by_patient.values() for cell in cells],
        ["lymphocyte"] * len(patients),
        patients,
    )
    for name, path, change in [
        ("BCCD", "other-labs/bccd.zip", {}),
        ("own cells, magnified 1.15 times", "blood-cells/test.zip", {"zoom": 1.15}),
        ("own cells, magnified 1.3 times", "blood-cells/test.zip", {"zoom": 1.3}),
        ("own cells, 20% more eosin", "blood-cells/test.zip", {"density": (1, 1.2, 1)}),
    ]:
        with open_labelled(data / path) as labelled:
            cells = [altered(image.file.read(), **change) for image in labelled.images]
            yield (
                name,
                cells,
                [labelled.classes[image.label] for image in labelled.images],
                [*map(str, range(len(cells)))],
            )


def wrong_singles(data: Path) -> Iterator[Row]:
    for name, cells, truths, patients in labs(data):
        row: Row = {"cells": name, "images": len(cells)}
        for title, way in WAYS.items():
            answers = zip(on_fresh_store("blood-cells", way, cells, patients), truths, strict=True)
            wrong = [
                answer["decision"] == "single" and answer["prediction_set"] != [truth] for answer, truth in answers
            ]
            row[title] = f"{np.mean(wrong):.1%}"
        yield row


def lone_strangers(data: Path) -> Row:
    """Each lymphocytosis cell follows nine of the model's own, so that only the check of each image can catch it."""
    _, foreign, truths, _ = next(labs(data))
    own = TestSet.read(data / "blood-cells" / "test.zip").images
    mixed = [each for n, cell in enumerate(foreign[::3]) for each in (*own[n % 53 :: 53][:9], cell)]
    answers = on_fresh_store("blood-cells", WAYS["singly"], mixed, [""] * len(mixed))[9::10]
    wrong = [answer["decision"] == "single" and answer["prediction_set"] != truths[:1] for answer in answers]
    return {"images": len(answers), "wrong single": f"{np.mean(wrong):.1%}"}


def own_singles(data: Path) -> Iterator[Row]:
    test = TestSet.read(data / "blood-cells" / "test.zip")
    rows = np.arange(len(test.images))
    typicality = [each["scope_p_value"] for each in on_fresh_store("blood-cells", WAYS["as a batch"], test.images, [])]
    orders = {
        "class by class": rows,
        "reversed": rows[::-1],
        "shuffled": np.random.default_rng(0).permutation(rows),
        "strangest first": np.argsort(typicality),
    }
    for name, order in orders.items():
        images, patients = [test.images[row] for row in order], [*map(str, order)]
        answers = {title: on_fresh_store("blood-cells", way, images, patients) for title, way in WAYS.items()}
        yield {"order": name, **{title: share(found, "single") for title, found in answers.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    data = parser.parse_args().data
    publish(
        "other_labs",
        {
            "Wrong single answers": [*wrong_singles(data)],
            "One foreign cell in ten": [lone_strangers(data)],
            "Single answers on its own test cells": [*own_singles(data)],
        },
    )


if __name__ == "__main__":
    main()
