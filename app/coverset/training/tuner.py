"""Measures a bundle's tuning on sample images: never on calibration images."""

from collections.abc import Callable, Iterable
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
MOST_SET_GROWTH = 0.015
# Fewer validation images than this can't show that merging tokens is harmless.
FEWEST_TO_MERGE = 200
MOST_SAMPLES = 1000
# A network that never learnt to have its tokens merged can bear only this many of the plans.
FROZEN_PLANS = 2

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
    """What one engine cost on the validation images.

    `at_risk` charges each changed answer at fp32's own odds, and gives no credit for a change that was right.
    """

    engine: str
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
    """Choose the fastest engine and plan that cost next to nothing."""
    validation = validation.thinned(MOST_SAMPLES)
    exact = next(load for name, load in engine_loaders(bundle, None).items() if is_exact(name))()
    logits, labels = _run(exact, validation, "Checking in fp32", progress), validation.labels[validation.rows]
    trials, plan = list[Trial](), None

    def passes(name: str, engine: Engine) -> bool:
        trials.append(_compare(name, _run(engine, validation, f"Trying {name}", progress), logits, labels))
        return trials[-1].passed

    candidates = candidate_plans(bundle, training)
    for candidate in candidates if merge and len(labels) >= FEWEST_TO_MERGE else candidates[:1]:
        share = sum(candidate.tokens) / sum(candidates[0].tokens)
        if passes(f"int8 with {share:.0%} of the tokens", engine_loaders(bundle, candidate)["onnx-int8"]()):
            plan = candidate
        # The other two measures go up and down by luck, but this one only grows.
        if trials[-1].at_risk > MOST_ANSWERS_AT_RISK:
            break
    reduced = (load for name, load in engine_loaders(bundle, None, bf16=True).items() if name.endswith("-bf16"))
    bf16 = plan is None and any(passes("bf16", load()) for load in reduced)
    return Tuning(plan, Tuning.of(bundle).scope, hashes, bf16), trials


def candidate_plans(bundle: Bundle, training: Images) -> list[Plan]:
    """From no merging to the most."""
    return _plans(bundle, training.pixels[training.thinned(_RANGE_IMAGES).rows])


def for_new_head(bundle: Bundle) -> Tuning:
    """The bundle's tuning, with a fast engine if it had none: for a head that is to be fitted on that engine.

    The ranges only even out the channels, so drawn images serve, and every model on this base gets the same plan.
    """
    if (tuning := Tuning.of(bundle)).plan:
        return tuning
    plans = _plans(bundle, (prepare(each, bundle.config.preprocessing).pixels for each in control_files().values()))
    return replace(tuning, plan=plans[:FROZEN_PLANS][-1] if plans else None, bf16=not plans)


def _plans(bundle: Bundle, images: Iterable[Pixels]) -> list[Plan]:
    if not is_plain_vit(bundle.config):
        return []
    ranges = measure_ranges(vit := read_vit(bundle), images)
    return [Plan(ranges, tokens) for tokens in token_schedules(*vit.patches_and_depth)]


def _run(engine: Engine, images: Images, stage: str, progress: OnStage) -> Logits:
    outputs = []
    for output in parallel_map(lambda row: engine.run(np.array(images.pixels[[row]])), images.rows, engine.streams):
        outputs.append(output)
        progress(stage, len(outputs), len(images.rows))
    return np.concatenate([logits for logits, _ in outputs])


def _compare(engine: str, fast: Logits, exact: Logits, labels: Indices) -> Trial:
    chances = softmax(exact, axis=1)
    at_risk = chances.max(axis=1) - chances[np.arange(len(fast)), fast.argmax(axis=1)]
    lost = _soft_accuracy(exact, labels) - _soft_accuracy(fast, labels)
    return Trial(engine, lost, float(at_risk.mean()), _set_size(fast, labels) / _set_size(exact, labels) - 1)


def _soft_accuracy(logits: Logits, labels: Indices) -> float:
    """A count of errors moves by whole images, which is too coarse for a few hundred. This credits near misses."""
    is_true = np.eye(logits.shape[1], dtype=bool)[labels]
    return float(expit(2 * (logits[is_true] - np.where(is_true, -np.inf, logits).max(axis=1))).mean())


def _set_size(logits: Logits, labels: Indices) -> float:
    calibration = calibrate(logits, labels)
    return float(np.mean([calibration.predict_sets(logits, coverage).sum(axis=1) for coverage in _COVERAGES]))
