"""What an adaptation's job hands to the fitting of a head, and what it gets back."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from coverset.cases.labelled import PooledUpload
from coverset.images import LabelledImage, LabelledSet
from coverset.images.signatures import Signature
from coverset.inference.engine_choice import Engines
from coverset.jobs.embedding import Embedded, OnProgress
from coverset.model.bundle import Bundle, ModelConfig


class Base(NamedTuple):
    """A base with the engines that `names` lists, and the upload as it reads it under `config`."""

    engines: Engines
    names: list[str]
    config: ModelConfig
    labelled: LabelledSet
    progress: OnProgress

    @property
    def keep_going(self) -> Callable[[], None]:
        return lambda: self.progress(1, 1)


class Adapted(NamedTuple):
    """`taught`, `digests` and `signatures` are what the head was fitted on, and `scored` is what will calibrate it."""

    base: Base
    bundle: Bundle
    taught: Sequence[LabelledImage]
    digests: Sequence[bytes]
    signatures: Signature
    scored: Embedded | PooledUpload
