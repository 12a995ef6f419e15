"""A case's images as a table."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from coverset.cases.files import WEIGHTS_FILE
from coverset.exports.tables import csv_line
from coverset.schemas.cases import CaseAnswer


def images_csv(result: object, folder: Path) -> Iterator[str]:
    with np.load(folder / WEIGHTS_FILE) as saved:
        places, digests, weights, columns = (saved[name] for name in ("places", "digests", "weights", "columns"))
    prefix = "contribution" if isinstance(result, CaseAnswer) else "prob"

    def lines() -> Iterator[str]:
        yield csv_line(["index", "x", "y", "image_hash", *(f"{prefix}_{label}" for label in columns.tolist())])
        for row in np.lexsort(places[:, [1, 2, 0]].T):
            place = ("" if each < 0 else each for each in places[row].tolist())
            yield csv_line([*place, digests[row].tobytes().hex(), *weights[row].tolist()])

    return lines()
