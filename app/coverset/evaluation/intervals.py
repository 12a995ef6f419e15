"""95% intervals that count patients, since one patient's images are no independent evidence."""

import numpy as np
from scipy.special import stdtrit

from coverset.conformal.arrays import Flags, Indices
from coverset.conformal.bounds import coverage_lower_bound
from coverset.evaluation.results import Estimate

EACH_TAIL = 0.025


def rate_by_patient(happened: Flags, owners: Indices) -> Estimate:
    """The mean over patients of the share of their images. Clopper-Pearson with one image each, else wider."""
    _, owner, sizes = np.unique(owners, return_inverse=True, return_counts=True)
    patients, total = len(sizes), float((np.bincount(owner, happened) / sizes).sum())
    low, low_of_rest = (
        coverage_lower_bound(patients, misses, patients == len(owners), EACH_TAIL)
        for misses in (patients - total, total)
    )
    return Estimate(total / patients, low, 1 - low_of_rest)


def mean_by_image(counts: Indices, owners: Indices, most: int) -> Estimate:
    """The mean of counts from 0 to `most`, with Student's interval on the totals of two or more patients."""
    mean = float(counts.mean())
    excess = np.bincount(owners, counts - mean)
    error = np.sqrt(len(excess)) * excess.std(ddof=1) / len(counts)
    margin = float(stdtrit(len(excess) - 1, 1 - EACH_TAIL) * error)
    return Estimate(mean, max(mean - margin, 0.0), min(mean + margin, float(most)))
