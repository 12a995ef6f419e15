"""The coverage that reviewed patients show, with a 95% interval."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np

from coverset.conformal.bounds import coverage_lower_bound


@dataclass(frozen=True)
class Sampling:
    """How many patients each reviewed one stands for, and the share of patients that none stands for."""

    weights: Mapping[Hashable, float] = field(default_factory=dict)
    unseen: float = 0.0

    @classmethod
    def of(cls, images_sent: Mapping[str, int], audited: Collection[str]) -> "Sampling":
        """Picking random images favours patients who have many, and those with few are often the harder ones.

        So patients are grouped by their number of images, in powers of four, and each group weighs what it does among
        all patients. If it was patients that were picked at random, that changes little.
        """
        groups = {patient: (count - 1).bit_length() + 1 >> 1 for patient, count in images_sent.items()}
        everyone, picked = Counter(groups.values()), Counter(groups[each] for each in audited if each in groups)
        unseen = sum(count for group, count in everyone.items() if group not in picked) / max(len(groups), 1)
        return cls({each: everyone[groups[each]] / picked[groups[each]] for each in audited if each in groups}, unseen)


def observed_coverage(missed: Mapping[str | None, list[bool]], sampling: Sampling) -> tuple[float | None, float, float]:
    """The mean over patients, and its interval. `missed` says of each patient's images whether their set missed."""
    if not missed:
        return None, 0.0, 1.0
    weights = np.array([sampling.weights.get(patient, 1.0) for patient in missed])
    rate = float(np.average([np.mean(images) for images in missed.values()], weights=weights))
    # Unequal weights are worth fewer patients (Kish's effective sample size).
    count = int(weights.sum() ** 2 / (weights**2).sum() + 1e-9)
    is_binomial = all(len(images) == 1 for images in missed.values())
    low, lowest_rate = (
        coverage_lower_bound(count, round(count * each, 9), is_binomial, 0.025) for each in (rate, 1 - rate)
    )
    return 1 - rate, low * (1 - sampling.unseen), 1 - lowest_rate * (1 - sampling.unseen)
