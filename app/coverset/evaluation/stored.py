"""The report on a stored calibration."""

from collections.abc import Sequence
from dataclasses import replace

from coverset.conformal import ClassGuarantee, Method, Score
from coverset.evaluation.outputs import Outputs
from coverset.evaluation.results import Evaluation
from coverset.evaluation.splits import evaluate

# Near enough to the whole calibration to resemble it, with enough left over to measure on.
CALIBRATION_SHARE = 0.75
# A report is made while a request waits, so a large calibration gets fewer splits. They also vary less.
CELLS_TO_SPEND = 4_000_000
FEWEST_SPLITS, MOST_SPLITS = 40, 200


def calibration_report(
    outputs: Outputs,
    *,
    title: str,
    method: Method,
    score: Score,
    coverage: Sequence[float],
    confidence: float | None,
    exclude_hardest: int,
    guaranteed_classes: Sequence[int] | None,
    guarantees: Sequence[ClassGuarantee],
    caveats: Sequence[str] = (),
) -> Evaluation:
    """What a calibration promises, and how its settings do on patients held out of it.

    `coverage` and `guarantees` have an entry for each class, and `guaranteed_classes` are column indices.
    """
    evaluation = evaluate(
        outputs,
        methods=[method],
        scores=[score],
        coverages=[coverage],
        confidence=confidence,
        exclude_hardest=exclude_hardest,
        guaranteed_classes=guaranteed_classes,
        splits=min(max(CELLS_TO_SPEND // max(outputs.logits.size, 1), FEWEST_SPLITS), MOST_SPLITS),
        calibration_share=CALIBRATION_SHARE,
        title=title,
    )
    return replace(evaluation, guarantees=tuple(guarantees), notes=(*caveats, *evaluation.notes))
