"""One setting's measurements, gathered split by split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from coverset.conformal import Decision, Method, Rule, Score, metrics
from coverset.conformal.arrays import Flags, Floats, Indices
from coverset.conformal.decisions import DECISIONS, decide
from coverset.evaluation.measures import assemble, outcomes
from coverset.evaluation.results import ClassResult, Estimate, Result


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The rows of one split that set no threshold."""

    scores: Floats
    log_p: Floats
    labels: Indices
    likeliest_right: Flags
    class_weights: Floats
    pooled_weights: Floats


class Tally:
    def __init__(self, method: Method, score: Score, asked: Floats) -> None:
        self.method, self.score, self.asked = method, score, asked
        self._by_class: dict[str, list[Floats]] = defaultdict(list)
        self._pooled: list[float] = []
        self._sizes: list[Floats] = []
        self._decisions: list[dict[Decision, float]] = []
        self._guaranteed = np.zeros(len(asked))
        self._always_included = np.zeros(len(asked))

    def add(self, rule: Rule, rows: HeldOut, *, allow_empty: bool, add_likeliest: bool) -> None:
        in_set, added = rule.admit(rows.scores, rows.log_p, allow_empty=allow_empty, add_likeliest=add_likeliest)
        no_finding = added | rule.never_a_finding
        single = decide(in_set, no_finding) == DECISIONS.index("single")
        happened = outcomes(in_set, single, rows.likeliest_right, rows.labels)
        for rate, flags in happened.items():
            self._by_class[rate].append(
                metrics.weighted_coverage(flags, rows.labels, rows.class_weights, len(self.asked))
            )
        self._pooled.append(float(np.average(happened["coverage"], weights=rows.pooled_weights)))
        self._sizes.append(metrics.size_shares(in_set))
        self._decisions.append(metrics.decision_shares(in_set, no_finding))
        self._guaranteed += rule.guaranteed
        self._always_included += rule.always_included

    def result(self, labels: Sequence[str]) -> Result:
        rates = {rate: np.array(by_split) for rate, by_split in self._by_class.items()}
        by_class, sizes, splits = rates["coverage"], np.array(self._sizes), len(self._pooled)
        held_out = ~np.isnan(by_class).all(axis=0)
        classes = [
            ClassResult(
                label,
                asked=float(self.asked[column]),
                guaranteed=float(self._guaranteed[column] / splits),
                always_included=float(self._always_included[column] / splits),
                **{rate: _estimate(values[:, column]) if held_out[column] else None for rate, values in rates.items()},
            )
            for column, label in enumerate(labels)
        ]
        return assemble(
            self.method,
            self.score,
            classes,
            coverage=_estimate(self._pooled),
            worst_in_split=_estimate(np.nanmin(by_class, axis=1)),
            covgap=_estimate([metrics.coverage_gap(observed, self.asked) for observed in by_class]),
            set_size=_estimate(sizes @ np.arange(sizes.shape[1])),
            size_shares=sizes.mean(axis=0),
            decision_shares={each: float(np.mean([shares[each] for shares in self._decisions])) for each in DECISIONS},
        )


def _estimate(values: ArrayLike) -> Estimate:
    array = np.asarray(values, dtype=np.float64)
    seen = array[~np.isnan(array)]
    low, high = np.quantile(seen, [0.025, 0.975]).tolist()
    return Estimate(float(seen.mean()), low, high)
