"""Whether an engine here scores images as the one that a calibration was made on, judged by its control images.

The guarantee needs the same distribution of scores, not the same bits. Another processor adds in another order, which
now and then tips a rounding to eight bits the other way. That is noise of the kind that the calibration already has.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from coverset.inference.engine import Logits
from coverset.inference.engines import is_exact

# benchmarks/numerics.py measures what these admit. The first is for the same arithmetic, and the second for rounding.
TOLERANCE, ROUNDING = 2e-4, 0.01
# Two processors' disagreement, as a share of the engine's own distance from fp32. It is 0.1 to 0.4 for DeiT.
_SAME_PLAN = 1.5
# Format 1 didn't name its plan, so there the gap alone must tell one plan from the next.
_UNNAMED_PLAN = 0.25


class Controls(NamedTuple):
    """Each engine's logits on the control images when a calibration was made, and the digest of its int8 plan."""

    logits: Mapping[str, Logits]
    plan: str | None = None

    def reproduced(self, logits: Logits) -> str | None:
        """The engine whose logits these are, to the last few bits."""
        gaps = {name: np.abs(logits - stored).max() for name, stored in self.logits.items()}
        return min((name for name in gaps if gaps[name] <= TOLERANCE), key=gaps.__getitem__, default=None)

    def candidate(self, engine: str, plan: str | None) -> str | None:
        """The stored engine that this one could differ from by rounding alone."""
        if is_exact(engine) or (engine.endswith("-int8") and self.plan not in (None, plan)):
            return None
        return engine if engine in self.logits else self._exact if engine.endswith("-fp16") else None

    def differs_by_rounding(self, engine: str, stored: str, logits: Logits) -> bool:
        """That means something only once fp32 has shown that the weights and the decoders are the same."""
        gaps = np.abs(logits - self.logits[stored]).max(axis=1)
        if stored != engine or self._exact is None:
            return bool(gaps.max() <= ROUNDING)
        own = np.abs([logits, self.logits[stored]] - self.logits[self._exact]).max(axis=2).min(axis=0)
        share = _UNNAMED_PLAN if engine.endswith("-int8") and self.plan is None else _SAME_PLAN
        typical = np.median(gaps) <= max(share * np.median(own), ROUNDING)
        return bool(own.max() > TOLERANCE and typical and gaps.max() <= 2 * max(own.max(), 2 * ROUNDING))

    @property
    def _exact(self) -> str | None:
        return next(filter(is_exact, self.logits), None)
