"""Sets and counts for whole cases, over HTTP and over repeated splits by patient."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from scipy.stats import mannwhitneyu

from benchmarks import servers
from benchmarks.adapting import Data, adapt, lab, result_of
from benchmarks.reference import Row
from benchmarks.result_tables import publish

Answer = dict[str, Any]
COMMON, TELLING = ("neutrophil", "lymphocyte", "monocyte", "eosinophil"), "immature_granulocyte"


def auc(scores: np.ndarray, labels: np.ndarray) -> float:
    first, second = scores[labels == 0], scores[labels == 1]
    return float(mannwhitneyu(second, first).statistic / len(first) / len(second))


def ask(address: str, model: str, data: Data, rows: np.ndarray, coverage: float) -> Iterator[tuple[np.ndarray, Answer]]:
    """Each patient's rows, and their answer."""
    with httpx.Client(base_url=address, trust_env=False, timeout=600, params={"coverage": coverage}) as posting:
        for patient in np.unique(data.patients[rows]):
            own = rows[data.patients[rows] == patient]
            response = posting.post(f"/v1/models/{model}/cases", files=[("images", data.images[row]) for row in own])
            yield own, result_of(posting, response)


def sets(
    address: str, base: str, splits: Sequence[tuple[Data, np.ndarray, Data, np.ndarray]]
) -> tuple[Row, list[Answer]]:
    """Each split has the uploaded data and rows, and then the new ones."""
    answers, labels, aucs = [], [], []
    for known, uploaded, new, tests in splits:
        model = adapt(address, known.archive(uploaded), base=base, level="case", coverage="0.9")["model"]
        own, found = zip(*ask(address, model, new, tests, 0.9), strict=True)
        truth = new.labels[[rows[0] for rows in own]]
        aucs.append(auc(np.array([each["classes"][1]["probability"] for each in found]), truth))
        answers, labels = [*answers, *found], [*labels, *truth]
    held = np.array([each["classes"][label]["in_set"] for each, label in zip(answers, labels, strict=True)])
    row: Row = {"base": base, "cases uploaded": len(set(known.patients[uploaded])), "splits": len(splits)}
    row["AUC"] = f"{np.mean(aucs):.2f}"
    row |= {
        name: f"{np.mean([each['decision'] == name for each in answers]):.0%}" for name in ("single", "out_of_scope")
    }
    row["coverage by class"] = ", ".join(f"{held[np.equal(labels, n)].mean():.0%}" for n in (0, 1))
    print(row, flush=True)
    return row, answers


def composed(cells: Data, cases: int, random: np.random.Generator) -> tuple[Data, np.ndarray]:
    """Cases of 100 cells in varied proportions. Every second one begins with three telling cells."""
    pools = {name: np.flatnonzero(cells.labels == cells.classes.index(name)) for name in (*COMMON, TELLING)}
    rows: list[int] = []
    for case in range(cases):
        common = np.concatenate([pools[name] for name in COMMON])
        chances = random.dirichlet([8, 5, 2, 1]).repeat([len(pools[name]) for name in COMMON])
        rows += [*random.choice(pools[TELLING], 3 * (case % 2), replace=False)]
        rows += [*random.choice(common, 100 - 3 * (case % 2), replace=False, p=chances / chances.sum())]
    patients = np.arange(cases).repeat(100)
    return Data([cells.images[row] for row in rows], patients % 2, patients, ["absent", "present"]), np.arange(
        len(rows)
    )


def counts(address: str, data: Data, splits: int) -> Iterator[Row]:
    """Each split calibrates `breast-idc` on three quarters of the patients."""
    found: dict[float, list[tuple[float, ...]]] = {0.9: [], 0.95: []}
    for seed in range(splits):
        uploaded, tests = data.split(seed, None)
        with httpx.Client(base_url=address, trust_env=False, timeout=600) as client:
            files = {"archive": data.archive(uploaded)}
            result_of(client, client.post("/v1/models/breast-idc/calibrations", files=files, data={"activate": True}))
        for level, results in found.items():
            for own, answer in ask(address, "breast-idc", data, tests, level):
                count, truth = answer["counts"][0], np.mean(data.labels[own] == 0)
                held, width = count["low"] <= truth <= count["high"], count["high"] - count["low"]
                results.append((held, width, abs(count["share"] - truth), len(own), count["guaranteed"]))
    for level, results in found.items():
        held, width, error, size, judged = np.array(results).T
        yield {
            "asked": f"{level:.0%}",
            "splits": splits,
            "patches a patient": f"{size.mean():.0f}",
            "given an interval": f"{judged.mean():.0%}",
            "of those, held the truth": f"{held[judged == 1].mean():.1%}",
            "mean width, in points": f"{100 * width[judged == 1].mean():.0f}",
            "mean error of the share": f"{100 * error.mean():.0f}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bases", type=Path, nargs="*", help="Bundles to try beside `blood-cells`.")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--splits", type=int, default=10)
    options = parser.parse_args()
    folder, (blood, breast) = options.data, (servers.ROOT / "models" / name for name in ("blood-cells", "breast-idc"))
    smears, rows = Data.read(folder / "lymphocytosis" / "cases.zip"), []
    splits = [(smears, known, smears, new) for known, new in (smears.split(n, None) for n in range(options.splits))]
    for base in [blood, *options.bases]:
        with lab(base) as server:
            rows.append({"data": "lymphocytosis"} | sets(server.address, base.name, splits)[0])
    known, new = (Data.read(folder / "blood-cells" / name) for name in ("calibration.zip", "test.zip"))
    random = np.random.default_rng(0)
    with lab(blood) as server:
        splits = [(*composed(known, 60, random), *composed(new, 40, random)) for _ in range(3)]
        row, answers = sets(server.address, blood.name, splits)
    rows.append({"data": "3 telling cells in 100"} | row)
    shown = (
        each["images"][0] for answer in answers[1::2] for each in answer["explanations"] if each["label"] == "present"
    )
    first = {"cases where a telling cell weighs most": f"{np.mean([image['index'] < 3 for image in shown]):.0%}"}
    idc = Data.read(*(folder / "breast-idc" / name for name in ("calibration.zip", "test.zip")))
    with lab(breast) as server:
        tumour_share = [*counts(server.address, idc, options.splits)]
    publish("cases", {"Sets, at 90%": rows, "Explanations": [first], "The share of idc": tumour_share})


if __name__ == "__main__":
    main()
