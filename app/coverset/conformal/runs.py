"""Judges images by their company: one that passes alone is still suspect in a run of strange ones.

A stream is taken to switch, now and then, between images like the calibration's and images from elsewhere. Each
image's strangeness moves the odds between the two, as in a hidden Markov model.
"""

import numpy as np

from coverset.conformal.arrays import Flags, Floats, Indices
from coverset.conformal.metrics import patient_weights

# The odds that a stream is from elsewhere, before its first image.
OPENING_ODDS = 0.05
# The chance that a run from elsewhere begins, or ends, at any one image.
_BEGINS, _ENDS = 0.002, 0.02
# An image multiplies the odds by the ratio of its band. The bands meet at these quantiles of the calibration's images.
_QUANTILES = (0.5, 0.85, 0.95, 0.985)
_RATIOS = np.array([0.2, 0.45, 0.9, 2.5, 12])
# One patient's images come in a run too. The bands are widened until no more of the calibration's own are suspected.
_MOST_SUSPECTED = 0.01
_WIDENINGS = 1.05 ** np.arange(15)
_MOST_REPLAYED = 5000


class RunTest:
    """`strangeness` is a distance. The calibration's images are replayed patient by patient, or else class by class."""

    def __init__(self, strangeness: Floats, labels: Indices, patients: Indices | None) -> None:
        weights = patient_weights(labels, patients)
        edges = np.quantile(strangeness, _QUANTILES, weights=weights, method="inverted_cdf")
        replayed = strangeness[np.argsort((labels if patients is None else patients)[:_MOST_REPLAYED], kind="stable")]
        for widening in _WIDENINGS:
            self._edges = widening * edges
            if self.suspects(replayed, OPENING_ODDS)[0].mean() <= _MOST_SUSPECTED:
                break

    def suspects(self, strangeness: Floats, odds: float) -> tuple[Flags, float]:
        """Which of these images, sent together, are likelier from elsewhere than not, and the odds after the last."""
        ratios = _RATIOS[self._edges.searchsorted(strangeness)].tolist()
        from_earlier = []
        for ratio in ratios:
            odds = ratio * (odds * (1 - _ENDS) + _BEGINS) / (odds * _ENDS + 1 - _BEGINS)
            from_earlier.append(odds)
        from_later = [1.0]
        for ratio in ratios[:0:-1]:
            ahead = ratio * from_later[-1]
            from_later.append((ahead * (1 - _ENDS) + _ENDS) / (ahead * _BEGINS + 1 - _BEGINS))
        return np.multiply(from_earlier, from_later[::-1]) > 1, odds
