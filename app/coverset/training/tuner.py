"""Measures a bundle's tuning on sample images: never on calibration images."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from coverset.conformal import calibrate
from coverset.conformal.arrays import Indices
from coverset.images import Pixels, control_files, parallel_map, prepare
from coverset.inference.cpu.layouts import is_plain_vit
from coverset.inference.cpu.planning import measure_ranges, token_schedules
from coverset.inference.cpu.vit import read_vit
from coverset.inference.engine import Engine, Logits
from coverset.inference.engines import engine_loaders, is_exact
from coverset.model.bundle import Bundle
from coverset.model.plan import Plan
from coverset.model.training_hashes import TrainingHashes
from coverset.model.tuning import Tuning

# Less than the 0.3 points and 2% that the fast engine may cost on new images, since these few measure it only roughly.
MOST_ACCURACY_LOST = 0.0015
MOST_ANSWERS_AT_RISK = 0.005
MOST_SET_GROWTH = 0.01
# Fewer validation images than this can't show that merging tokens is harmless.
FEWEST_TO_MERGE = 200
MOST_SAMPLES = 1000

_RANGE_IMAGES = 48
_COVERAGES = np.linspace(0.88, 0.97, 10)

# Takes a stage's description, the steps done and the steps in all. It may raise, to stop the work.
OnStage = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Images:
    """Some `rows` of a data set."""

    pixels: Pixels
    labels: Indices
    rows: Indices

    def thinned(self, most: int) -> "Images":
        """At most about that many, and some of every class."""
        order = np.random.default_rng(0).permutation(self.rows)
        firsts = order[np.unique(self.labels[order], return_index=True)[1]]
        return Images(self.pixels, self.labels, np.union1d(order[:most], firsts))


@dataclass(frozen=True)
class Trial:
    """What one schedule of tokens cost on the validation images.

    `at_risk` charges each changed answer at fp32's own odds, and gives no credit for a change that was right.
    """

    tokens: tuple[int, ...]
    accuracy_lost: float
    at_risk: float
    set_growth: float

    @property
    def passed(self) -> bool:
        return (
            self.accuracy_lost <= MOST_ACCURACY_LOST
            and self.at_risk <= MOST_ANSWERS_AT_RISK
            and self.set_growth <= MOST_SET_GROWTH
        )


def tune(
    bundle: Bundle, training: Images, validation: Images, hashes: TrainingHashes, progress: OnStage, merge: bool
) -> tuple[Tuning, list[Trial]]:
    """Choose the fastest plan that costs next to nothing."""
    training, validation = training.thinned(MOST_SAMPLES), validation.thinned(MOST_SAMPLES)
    exact = next(load for name, load in engine_loaders(bundle, None).items() if is_exact(name))()
    logits = _run(exact, validation, "Checking in fp32", progress)
    trials, plan = [], None
    if is_plain_vit(bundle.config):
        vit = read_vit(bundle)
        ranges = measure_ranges(vit, training.pixels[training.thinned(_RANGE_IMAGES).rows])
        for tokens in token_schedules(vit):
            engine = engine_loaders(bundle, candidate := Plan(ranges, tokens))["onnx-int8"]()
            fast = _run(engine, validation, f"Trying int8 with {tokens[-1]} tokens", progress)
            trials.append(_compare(tokens, fast, logits, validation.labels[validation.rows]))
            if not trials[-1].passed:
                break
            plan = candidate
            if not merge or len(validation.rows) < FEWEST_TO_MERGE:
                break
    return Tuning(plan, Tuning.of(bundle).scope, hashes), trials


def with_int8(bundle: Bundle) -> Tuning:
    """The bundle's tuning, with a plan for int8 if it had none: for a head that is to be fitted on that engine.

    The ranges only even out the channels, so drawn images serve, and every model on this base gets the same plan.
    """
    if (tuning := Tuning.of(bundle)).plan or not is_plain_vit(bundle.config):
        return tuning
    vit, drawn = read_vit(bundle), (prepare(each, bundle.config.preprocessing) for each in control_files().values())
    return replace(tuning, plan=Plan(measure_ranges(vit, (each.pixels for each in drawn)), next(token_schedules(vit))))


def _run(engine: Engine, images: Images, stage: str, progress: OnStage) -> Logits:
    outputs = []
    for output in parallel_map(lambda row: engine.run(np.array(images.pixels[[row]])), images.rows, engine.streams):
        outputs.append(output)
        progress(stage, len(outputs), len(images.rows))
    return np.concatenate([logits for logits, _ in outputs])


def _compare(tokens: tuple[int, ...], fast: Logits, exact: Logits, labels: Indices) -> Trial:
    chances = softmax(exact, axis=1)
    at_risk = chances.max(axis=1) - chances[np.arange(len(fast)), fast.argmax(axis=1)]
    lost = _soft_accuracy(exact, labels) - _soft_accuracy(fast, labels)
    return Trial(tokens, lost, float(at_risk.mean()), _set_size(fast, labels) / _set_size(exact, labels) - 1)


def _soft_accuracy(logits: Logits, labels: Indices) -> float:
    """A count of errors moves by whole images, which is too coarse for a few hundred. This credits near misses."""
    is_true = np.eye(logits.shape[1], dtype=bool)[labels]
    return float(expit(2 * (logits[is_true] - np.where(is_true, -np.inf, logits).max(axis=1))).mean())


def _set_size(logits: Logits, labels: Indices) -> float:
    calibration = calibrate(logits, labels)
    return float(np.mean([calibration.predict_sets(logits, coverage).sum(axis=1) for coverage in _COVERAGES]))
