import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from coverset.images import Preprocessing
from coverset.inference.batching import Batcher
from coverset.inference.runner import BatchedEngine
from tests.support.client import wait_until


def test_waiting_items_run_together_and_bulk_ones_last():
    batches, released = [], threading.Event()

    def run(items):
        batches.append(items)
        released.wait(60)
        return [item.upper() for item in items]

    batcher = Batcher(run, size=2)
    with ThreadPoolExecutor(5) as pool:
        results = [pool.submit(batcher, ["first"])]
        wait_until(lambda: batches)
        for count, item in enumerate(["bulk 1", "bulk 2", "single 1", "single 2"], 1):
            results.append(pool.submit(batcher, [item], bulk="bulk" in item))
            wait_until(lambda count=count: len(batcher._waiting) == count)
        released.set()

    assert batches == [["first"], ["single 1", "single 2"], ["bulk 1", "bulk 2"]]
    assert [result.result()[0] for result in results] == ["FIRST", "BULK 1", "BULK 2", "SINGLE 1", "SINGLE 2"]


def test_a_failure_reaches_its_caller_and_no_later_one():
    batcher = Batcher(lambda items: [1 / item for item in items], size=4)

    with pytest.raises(ZeroDivisionError):
        batcher([0])
    assert batcher([2, 4]) == [0.5, 0.25]


@pytest.mark.parametrize(
    ("rounding", "allowed", "size"),
    [
        (np.zeros, 0, 1),
        (lambda n: np.full(n, n == 1), 0, 2),
        (lambda n: np.full(n, n == 1), 0.05, 1),
        (np.arange, 0, 1),
    ],
    ids=["exact", "differs alone", "only by rounding", "differs by position"],
)
def test_only_batch_sizes_that_agree_are_used(rounding, allowed, size):
    class Engine:
        batch_sizes, streams, rounding = (1, 2, 4), 1, allowed

        def run(self, pixels):
            self.last_size = len(pixels)
            return [(pixels.sum(axis=(1, 2, 3)) + rounding(len(pixels)))[:, None]] * 2

    engine = Engine()
    BatchedEngine(engine, Preprocessing(4, 4)).run([np.zeros((4, 4, 3), np.uint8)])

    assert engine.last_size == size
