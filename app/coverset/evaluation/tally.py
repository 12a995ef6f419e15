"""One setting's measurements, gathered split by split."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from coverset.conformal import Decision, Method, Rule, Score, metrics
from coverset.conformal.arrays import Floats, Indices
from coverset.evaluation.results import ClassResult, Estimate, Result


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The rows of one split that set no threshold."""

    scores: Floats
    log_p: Floats
    labels: Indices
    class_weights: Floats
    pooled_weights: Floats


class Tally:
    def __init__(self, method: Method, score: Score, asked: Floats) -> None:
        self.method, self.score, self.asked = method, score, asked
        self._by_class: list[Floats] = []
        self._pooled: list[float] = []
        self._sizes: list[Floats] = []
        self._decisions: list[dict[Decision, float]] = []
        self._guaranteed = np.zeros(len(asked))
        self._always_included = np.zeros(len(asked))

    def add(self, rule: Rule, rows: HeldOut, *, allow_empty: bool, add_likeliest: bool) -> None:
        in_set, added = rule.admit(rows.scores, rows.log_p, allow_empty=allow_empty, add_likeliest=add_likeliest)
        covered = in_set[np.arange(len(in_set)), rows.labels]
        self._by_class.append(metrics.weighted_coverage(covered, rows.labels, rows.class_weights, len(self.asked)))
        self._pooled.append(float(np.average(covered, weights=rows.pooled_weights)))
        self._sizes.append(metrics.size_shares(in_set))
        self._decisions.append(metrics.decision_shares(in_set, added | rule.never_a_finding))
        self._guaranteed += rule.guaranteed
        self._always_included += rule.always_included

    def result(self, labels: Sequence[str]) -> Result:
        by_class, sizes, splits = np.array(self._by_class), np.array(self._sizes), len(self._pooled)
        classes = tuple(
            ClassResult(
                label,
                asked=float(self.asked[column]),
                coverage=None if np.isnan(by_class[:, column]).all() else _estimate(by_class[:, column]),
                guaranteed=float(self._guaranteed[column] / splits),
                always_included=float(self._always_included[column] / splits),
            )
            for column, label in enumerate(labels)
        )
        _, worst_coverage, worst_class = min(
            (each.coverage.mean - each.asked, each.coverage.mean, each.label) for each in classes if each.coverage
        )

        def share(decision: Decision) -> float:
            return float(np.mean([shares[decision] for shares in self._decisions]))

        return Result(
            self.method,
            self.score,
            asked=float(self.asked[0]) if (self.asked == self.asked[0]).all() else None,
            coverage=_estimate(self._pooled),
            worst_class=worst_class,
            worst_coverage=worst_coverage,
            worst_in_split=_estimate(np.nanmin(by_class, axis=1)),
            covgap=_estimate([metrics.coverage_gap(observed, self.asked) for observed in by_class]),
            set_size=_estimate(sizes @ np.arange(sizes.shape[1])),
            size_shares=tuple(np.trim_zeros(sizes.mean(axis=0), "b").tolist()),
            single=share("single"),
            ambiguous=share("ambiguous"),
            empty=share("empty"),
            undetermined=share("undetermined"),
            classes=classes,
        )


def _estimate(values: ArrayLike) -> Estimate:
    array = np.asarray(values, dtype=np.float64)
    seen = array[~np.isnan(array)]
    low, high = np.quantile(seen, [0.025, 0.975]).tolist()
    return Estimate(float(seen.mean()), low, high)
