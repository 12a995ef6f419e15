import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from coverset.errors import UnreadableImage
from coverset.images import prepare
from coverset.inference.engine_choice import Engines
from coverset.inference.loop import infer, infer_each
from coverset.inference.runner import BatchedEngine, Runner
from coverset.inference.torch_engine import TorchEngine
from coverset.model.bundle import CONFIG_FILE, HEAD_FILE, Bundle
from coverset.model.head import Head
from tests.support.data import CONFIG, png


def prepared(count):
    return [prepare(png(seed, seed % 3), CONFIG.preprocessing) for seed in range(count)]


def joined(outputs):
    return np.concatenate([np.hstack([each.logits, *each.embeddings.swapaxes(0, 1)]) for each in outputs])


def test_an_engine_that_batches_gives_the_same_bits_alone_in_a_batch_and_under_load(tiny_bundle):
    sizes, images = [], prepared(27)
    runner = Runner(
        BatchedEngine(TorchEngine(Bundle.open(tiny_bundle), "cpu"), CONFIG.preprocessing), on_batch=sizes.append
    )

    alone = joined(runner.run([image]) for image in images)
    with ThreadPoolExecutor(12) as pool:
        loaded = joined(pool.map(lambda image: runner.run([image]), images))

    assert np.array_equal(joined(infer(runner, images)), alone)
    assert np.array_equal(loaded, alone)
    assert max(sizes) > 1


def test_a_bad_item_fails_alone_and_the_order_holds(tiny_bundle):
    files = [png(seed, seed % 3) for seed in range(20)]

    def decode(group):
        return [prepare(file, CONFIG.preprocessing) for file in group]

    results = infer_each(
        Engines(Bundle.open(tiny_bundle)).runner("onnx-fp32"), [*files[:9], b"bad", *files[9:]], decode
    )

    found = [each for result in results for each in getattr(result, "digests", [type(result)])]
    digests = [image.digest for image in prepared(20)]
    assert found == [*digests[:9], UnreadableImage, *digests[9:]]


@pytest.mark.parametrize("engine", ["onnx-int8", "torch-fp32"])
def test_a_head_is_replaced_without_touching_the_network_or_its_tuning(tiny_bundle, tiny_tuning, tmp_path, engine):
    path = shutil.copytree(tiny_bundle, tmp_path / "headed")
    shutil.copy(tiny_tuning, path)
    base = Engines(Bundle.open(path))
    head = Head(np.random.default_rng(0).normal(size=(2, 144)).astype(np.float32), np.array([1, -1], np.float32))
    (path / HEAD_FILE).write_bytes(head.to_bytes())
    config = replace(CONFIG, classes=("a", "b"), base_classes=CONFIG.classes)
    (path / CONFIG_FILE).write_text(json.dumps(config.to_json()))

    headed = Engines(Bundle.open(path))

    before, after = (each.runner(engine).run(prepared(3)) for each in (base, headed))
    assert np.array_equal(after.embeddings, before.embeddings)
    assert after.logits == pytest.approx(before.embeddings.reshape(3, -1) @ head.weight.T + head.bias, abs=1e-4)
    assert (headed.bundle.config, headed.bundle.fingerprint == base.bundle.fingerprint) == (config, False)
