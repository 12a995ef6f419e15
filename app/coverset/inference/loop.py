"""The one loop that takes many images through a model: for batches, calibrations and slides."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import TypeVar

from coverset.cores import core_count
from coverset.errors import Unavailable
from coverset.images import PreparedImage, in_groups, parallel_map
from coverset.inference.runner import GROUP_SIZE, ImageOutputs, Runner

Item = TypeVar("Item")
Result = TypeVar("Result")

DECODERS = min(core_count(), 16)


def infer_each(
    runner: Runner, items: Iterable[Item], decode: Callable[[list[Item]], list[PreparedImage]]
) -> Generator[ImageOutputs | Exception, None, None]:
    """In order, and in bounded memory: the outputs of a few items, or the error of one."""
    run = partial(isolating_errors, lambda group: [runner.run(decode(group), bulk=True)])
    workers = max(runner.batched.groups_in_flight, DECODERS)
    with closing(parallel_map(run, in_groups(items, GROUP_SIZE), workers)) as results:
        yield from chain.from_iterable(results)


def infer(
    runner: Runner,
    images: Iterable[PreparedImage],
    change: Callable[[PreparedImage], PreparedImage] = lambda same: same,
) -> Iterator[ImageOutputs]:
    """Fails if any image does."""
    with closing(infer_each(runner, images, lambda group: [*map(change, group)])) as results:
        for outputs in results:
            if isinstance(outputs, Exception):
                raise outputs
            yield outputs


def isolating_errors(work: Callable[[list[Item]], list[Result]], group: list[Item]) -> list[Result | Exception]:
    """If a group fails, take its items one at a time, so that an error reaches only the item that caused it."""
    try:
        return [*work(group)]
    except Exception as error:
        if len(group) == 1 or isinstance(error, Unavailable):
            return [error] * len(group)
    return [result for item in group for result in isolating_errors(work, [item])]
