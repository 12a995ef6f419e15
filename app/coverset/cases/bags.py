"""Guaranteed sets for bags of features from any encoder, by the code that serves cases."""

import hashlib
import io
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from coverset import conformal
from coverset.calibration.case_scope import (
    CASE_SAMPLE,
    CaseSample,
    case_distances,
    fewest_images,
    fit_case_scope,
    with_unjudged,
)
from coverset.calibration.data import CalibrationData, EngineOutputs
from coverset.calibration.decisions import checked
from coverset.calibration.scope_check import ScopeCheck
from coverset.conformal.arrays import Coverage, as_patient_codes
from coverset.conformal.drift import AuditTest, allowed_miss_rate
from coverset.errors import InvalidInput
from coverset.model.case_head import CaseHead, Doubles, pool
from coverset.model.head import Floats
from coverset.training.case_fitting import PooledCases, draws_for, fit_case_head
from coverset.training.folds import require_learnable, sides

_ENGINE = "features"


class CaseModel:
    """Made by `fit_cases`. Columns follow `classes`. `approximate` says that it was cross-fitted."""

    def __init__(self, classes: Sequence[object], head: CaseHead, data: CalibrationData) -> None:
        self.classes, self.approximate, self._head, self._data = list(classes), data.cross_fitted, head, data
        self.calibration = conformal.calibrate(data.outputs[_ENGINE].images, data.labels, data.patients)

    @cached_property
    def _check(self) -> ScopeCheck:
        return ScopeCheck(self._data, self._data.outputs[_ENGINE], None)

    def logits(self, bags: Iterable[ArrayLike]) -> Floats:
        return np.stack([self._head.logits(pool(self._read(bag), self._head.draws)) for bag in bags])

    def predict(
        self, bags: Iterable[ArrayLike], coverage: Coverage = 0.95, confidence: float | None = None
    ) -> conformal.Sets:
        """A bag that is far smaller than the calibration's, or unlike them, is `out_of_scope`, with every class."""
        logits, distances, sizes = self._measure(bags)
        sets = checked(self.calibration.rule(coverage, confidence).predict(logits), logits, distances, self._check).sets
        return with_unjudged(sets, sizes, self._data.fewest_images or 1)

    def contributions(self, bag: ArrayLike) -> tuple[Doubles, Floats]:
        """A row for each of the bag's, and the baseline. Together they add up to the bag's logits."""
        return self._head.contributions(self._read(bag)), self._head.baseline

    def image_alarm(self, bags: Iterable[ArrayLike]) -> int | None:
        """After how many of these new patients, with one bag each, the alarm on images rings, if it does."""
        test, (logits, distances, _) = self._check.image_drift_test(), self._measure(bags)
        for strangeness in self._check.strangeness(logits, distances).tolist():
            test.observe(strangeness)
        return test.rang_after

    def audit_alarm(self, bags: Iterable[ArrayLike], labels: Sequence[object], coverage: Coverage = 0.95) -> int | None:
        """The same for the alarm on audits. The patients must have been picked at random."""
        sets, promises = self.predict(bags, coverage), self.calibration.rule(coverage).guarantees
        if len(labels) != len(sets.in_set) or not set(labels) <= set(self.classes):
            raise InvalidInput("Give one label for each bag, from the model's classes.")
        known = softmax(self._data.outputs[_ENGINE].images, axis=1), self._data.labels, self._data.patients
        tests = [AuditTest.for_class(*known, n, len(self.classes), seed=str(n)) for n in range(len(self.classes))]
        for row, n in enumerate(map(self.classes.index, labels)):
            allowed = allowed_miss_rate(promises[n].coverage, promises[n].lower_bound, promises[n].patients, True)
            tests[n].observe(sets.probabilities[row, n], not sets.in_set[row, n], allowed)
            if tests[n].rang_after:
                return row + 1
        return None

    def save(self, path: Path | str) -> None:
        """As one NPZ file, with no pickle and no patient id."""
        head, data = (np.frombuffer(each.to_bytes(), np.uint8) for each in (self._head, self._data))
        np.savez(encoded := io.BytesIO(), allow_pickle=False, classes=np.array(self.classes), head=head, data=data)
        Path(path).write_bytes(encoded.getvalue())

    @classmethod
    def load(cls, path: Path | str) -> "CaseModel":
        with np.load(path) as saved:
            head, data = (saved[name].tobytes() for name in ("head", "data"))
            return cls(saved["classes"].tolist(), CaseHead.from_bytes(head), CalibrationData.from_bytes(data))

    def _read(self, bag: ArrayLike) -> Floats:
        return _as_bag(bag, self._head.weight.shape[2])

    def _measure(self, bags: Iterable[ArrayLike]) -> tuple[Floats, Floats, Floats]:
        rows = [
            (self.logits([bag]), case_distances(self._check, _sample(bag), self._head.draws), [len(bag)])
            for bag in map(self._read, bags)
        ]
        if not rows:
            raise InvalidInput("There are no bags. Give a list of at least one.")
        logits, distances, sizes = map(np.concatenate, zip(*rows, strict=True))
        return logits, distances, sizes


def fit_cases(
    bags: Sequence[ArrayLike], labels: ArrayLike, patients: ArrayLike | None = None, *, exact: bool = False
) -> CaseModel:
    """Each bag has a row of features for each cell or tile. Without `patients`, each bag is its own.

    Bags are read one at a time, so they may be arrays on disk. `exact` holds half the patients out of the fitting.
    """
    classes, codes = np.unique(labels, return_inverse=True)
    if codes.shape != (len(bags),):
        raise InvalidInput("Give one label for each bag.")
    owners = np.arange(len(bags)) if patients is None else as_patient_codes(patients, len(bags))
    require_learnable(codes, owners, exact)
    width, sizes = _as_bag(bags[0]).shape[1], np.array([(*np.shape(bag), 0)[0] for bag in bags])
    fitting, calibrating = (np.random.default_rng(0).permutation(rows) for rows in sides(codes, owners, exact))
    draws = draws_for(sizes[fitting], codes[fitting])
    pooled, samples = zip(
        *((pool(bag, draws), _sample(bag)) for bag in (_as_bag(each, width) for each in bags)), strict=True
    )
    vectors = np.stack(pooled)[:, None]
    _, head, out_of_fold = fit_case_head(
        [PooledCases(vectors[fitting])], draws, codes[fitting], owners[fitting], len(classes)
    )
    logits = head.logits(vectors[calibrating, 0]) if exact else out_of_fold[:, 0]
    codes, owners = codes[calibrating], np.unique(owners[calibrating], return_inverse=True)[1]
    no_resavings = np.zeros((1, 1), np.float32)
    scope, distances = fit_case_scope(
        [samples[row] for row in calibrating], no_resavings, codes, owners, len(classes), draws
    )
    data = CalibrationData(
        fingerprint="",
        labels=codes,
        patients=owners,
        salt="",
        uniforms=np.zeros(0),
        controls=[],
        outputs={_ENGINE: EngineOutputs(logits, logits[:0], distances[0])},
        scope_digest=scope.digest if scope else "",
        scope=scope,
        cross_fitted=not exact,
        fewest_images=fewest_images(sizes[calibrating]),
    )
    return CaseModel(classes.tolist(), head, data)


def _as_bag(bag: ArrayLike, width: int | None = None) -> Floats:
    rows = np.asarray(bag).astype(np.float32, copy=False)
    if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
        raise InvalidInput("A bag must be finite numbers, with a row for each cell or tile, and at least one.")
    if width not in (None, rows.shape[1]):
        raise InvalidInput(f"A bag has {rows.shape[1]} features where the others have {width}. Use one encoder.")
    return rows


def _sample(bag: Floats) -> CaseSample:
    """Features have no appearance, so all have the same."""
    hashes = [hashlib.blake2b(row[:32].tobytes(), digest_size=8).digest() for row in bag]
    rows = bag[np.argsort(hashes)[:CASE_SAMPLE]]
    return CaseSample(rows[None], np.zeros((len(rows), 1), np.float32))
