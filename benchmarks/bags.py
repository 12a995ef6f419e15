"""`fit_cases` on TCGA's slides, beside torchmil's ABMIL with split calibration, on the same splits and one core."""

import argparse
import copy
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torchmil.models import ABMIL

from benchmarks.cases import auc
from benchmarks.reference import Row
from benchmarks.result_tables import publish
from coverset.cases import fit_cases
from coverset.conformal import Sets, calibrate
from coverset.conformal.metrics import class_coverage
from coverset.training.folds import deal

LEVEL, PATIENTS = 0.95, 200
_EPOCHS, _PATIENCE = 50, 10


@dataclass(frozen=True)
class Slides:
    bags: list[np.ndarray]
    labels: np.ndarray
    patients: np.ndarray
    sites: np.ndarray

    @classmethod
    def read(cls, path: Path) -> "Slides":
        with np.load(path) as saved:
            codes = (np.unique(saved[name], return_inverse=True)[1] for name in ("labels", "patients", "sites"))
            return cls(np.split(saved["features"].astype(np.float32), saved["sizes"].cumsum()[:-1]), *codes)

    def only(self, rows: np.ndarray) -> "Slides":
        return Slides([self.bags[row] for row in rows], self.labels[rows], self.patients[rows], self.sites[rows])

    def split(self, share: float, random: np.random.Generator) -> tuple["Slides", "Slides"]:
        parts = deal(self.labels, self.patients, [share], random)
        return self.only(np.flatnonzero(parts == 0)), self.only(np.flatnonzero(parts == 1))


def ours(known: Slides, new: Slides, random: np.random.Generator) -> tuple[Sets, float]:
    started = time.perf_counter()
    model = fit_cases(known.bags, known.labels, known.patients)
    seconds = time.perf_counter() - started
    return model.predict(new.bags, LEVEL), seconds


def abmil(known: Slides, new: Slides, random: np.random.Generator) -> tuple[Sets, float]:
    """Half the patients calibrate. A fifth of the others say when to stop. Features are standardised."""
    started, (fitting, calibrating) = time.perf_counter(), known.split(0.5, random)
    (validation, training), rows = fitting.split(0.2, random), np.concatenate(fitting.bags)
    mean, spread = rows.mean(axis=0), rows.std(axis=0)
    torch.manual_seed(random.integers(2**31))
    network = ABMIL(in_shape=(len(mean),), att_dim=128, gated=True)
    optimiser = torch.optim.AdamW(network.parameters(), 1e-3, weight_decay=0.01)
    loss = torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(1 / training.labels.mean() - 1))

    def logits(slides: Slides) -> torch.Tensor:
        return torch.cat([network(torch.from_numpy((bag - mean) / spread)[None]) for bag in slides.bags])

    best = (np.inf, 0, network.state_dict())
    for epoch in range(_EPOCHS):
        for row in random.permutation(len(training.bags)):
            optimiser.zero_grad()
            loss(logits(one := training.only(np.array([row]))), torch.tensor(one.labels * 1.0)).backward()
            optimiser.step()
        with torch.no_grad():
            if (now := float(loss(logits(validation), torch.tensor(validation.labels * 1.0)))) < best[0]:
                best = now, epoch, copy.deepcopy(network.state_dict())
        if epoch - best[1] >= _PATIENCE:
            break
    network.load_state_dict(best[2])
    with torch.no_grad():
        both = [np.outer(logits(calibrating), [0, 1])]
        calibration, seconds = (
            calibrate(both[0], calibrating.labels, calibrating.patients),
            time.perf_counter() - started,
        )
        return calibration.rule(LEVEL).predict(np.outer(logits(new), [0, 1])), seconds


def side_by_side(name: str, slides: Slides, splits: int) -> Iterator[Row]:
    for method, run in [("Coverset", ours), ("ABMIL", abmil)]:
        results = []
        for random in map(np.random.default_rng, range(splits)):
            known, new = slides.split(PATIENTS / len(set(slides.patients)), random)
            sets, seconds = run(known, new, random)
            shares = [np.equal(sets.decisions, each).mean() for each in ("single", "ambiguous", "out_of_scope")]
            covered = class_coverage(sets.in_set, new.labels, new.patients)
            results.append([auc(sets.probabilities[:, 1], new.labels), *shares, *covered, seconds])
        area, single, ambiguous, flagged, first, second, seconds = np.mean(results, axis=0)
        row: Row = {"slides": name, "method": method, "AUC": f"{area:.3f}", "single": f"{single:.0%}"}
        row |= {"ambiguous": f"{ambiguous:.0%}", "out_of_scope": f"{flagged:.0%}"}
        yield row | {"coverage by class": f"{first:.1%}, {second:.1%}", "seconds to fit": f"{seconds:.2f}"}


def elsewhere(name: str, slides: Slides, splits: int) -> Iterator[Row]:
    """Half the hospitals are left out, or else as many patients of any hospital."""
    for left_out in ("patients", "hospitals"):
        results = []
        for random in map(np.random.default_rng, range(splits)):
            groups = slides.sites if left_out == "hospitals" else slides.patients
            inside = np.isin(groups, random.permutation(np.unique(groups))[::2])
            known, others = slides.only(np.flatnonzero(inside)), np.flatnonzero(~inside)
            new = slides.only(random.permutation(others[np.unique(slides.patients[others], return_index=True)[1]]))
            model = fit_cases(known.bags, known.labels, known.patients)
            sets, on_images = model.predict(new.bags, LEVEL), model.image_alarm(new.bags) is not None
            on_audits = model.audit_alarm(new.bags, new.labels.tolist(), LEVEL) is not None
            worst, flagged = (
                class_coverage(sets.in_set, new.labels).min(),
                np.equal(sets.decisions, "out_of_scope").mean(),
            )
            results.append([worst, flagged, on_images, on_audits])
        worst, flagged, on_images, on_audits = np.array(results, float).T
        noticed = np.maximum(on_images, on_audits)[worst < 0.9]
        yield {
            "slides": name,
            "left out": left_out,
            "worst class's coverage": f"{worst.mean():.1%}",
            "out_of_scope": f"{flagged.mean():.1%}",
            "alarm on images": f"{on_images.mean():.0%}",
            "alarm on audits": f"{on_audits.mean():.0%}",
            "either, in runs under 90%": f"{noticed.sum():.0f} of {len(noticed)}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--splits", type=int, default=60)
    options = parser.parse_args()
    cohorts = {name: Slides.read(options.data / "tcga" / f"{name}.npz") for name in ("lung", "breast")}
    torch.set_num_threads(1)
    with threadpool_limits(1):
        tables = {
            title: [row for name, slides in cohorts.items() for row in rows(name, slides, options.splits)]
            for title, rows in [("200 patients, at 95%", side_by_side), ("Half of them, at 95%", elsewhere)]
        }
    publish("bags", tables)


if __name__ == "__main__":
    main()
