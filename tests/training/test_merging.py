import numpy as np
import pytest
import torch

from coverset.inference.cpu.graph import Graph
from coverset.inference.cpu.onnx_engine import open_session
from coverset.inference.cpu.planning import measure_ranges, token_schedules
from coverset.inference.cpu.vit import read_vit
from coverset.model.network import load_network
from coverset.model.plan import Plan
from coverset.training.merging import logits_from_merged
from tests.inference.test_engines import SMALL, cells, make


class Unrounded(Graph):
    """Merges, but in fp32."""

    def _linear(self, given, layer, uncentred=None):
        return self._exact(given[0], layer)

    def _activate(self, wide):
        return self._op("Gelu", wide)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"architecture": "deit_tiny_distilled_patch16_224"},
        {"model_args": SMALL | {"reg_tokens": 2, "init_values": 1}},
    ],
    ids=["plain", "distilled", "registers"],
)
def test_training_merges_as_the_engine_does(tmp_path, changes):
    bundle = make(tmp_path, **changes)
    vit, network, images = read_vit(bundle), load_network(bundle), cells(bundle, 3)
    ranges, inputs = measure_ranges(vit, images), network.normalise(torch.from_numpy(images).permute(0, 3, 1, 2))
    found = []

    for tokens in token_schedules(*vit.patches_and_depth):
        session = open_session((graph := Unrounded(vit, Plan(ranges, tokens))).model(graph.outputs))
        found.append(np.concatenate([session.run(None, {"pixels": image})[0] for image in images]))

        assert logits_from_merged(network.model, inputs, tokens).detach().numpy() == pytest.approx(found[-1], abs=1e-4)
    assert np.abs(found[0] - found[-1]).max() > 0.01
