"""WSInfer's tissue search and inference on one slide, with a bundle's network.

It needs `pip install wsinfer "zarr<3"`. The model is a local file, so no hub is asked for anything.
"""

import os
import tempfile
import time
import warnings
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import torch

from coverset.model.bundle import VIEWS, Bundle
from coverset.model.network import load_network, view_of


def run_wsinfer(bundle: Bundle, slide: Path, workers: int) -> tuple[int, float]:
    """Return the tiles and the seconds, without the time to import it or to export the model."""
    os.environ |= {"HF_HUB_OFFLINE": "1", "WSINFER_FORCE_CPU": "1"}
    from wsinfer.modellib.models import LocalModelTorchScript
    from wsinfer.modellib.run_inference import run_inference
    from wsinfer.patchlib import segment_and_patch_one_slide
    from wsinfer_zoo.client import ModelConfiguration, TransformConfigurationItem

    config, side = bundle.config, bundle.config.preprocessing.width
    assert config.tile_microns is not None
    spacing = config.tile_microns / side
    steps = [TransformConfigurationItem("Resize", {"size": side}), TransformConfigurationItem("ToTensor", None)]
    described = ModelConfiguration(config.architecture, len(config.classes), config.classes, side, spacing, steps)
    with tempfile.TemporaryDirectory() as results, warnings.catch_warnings(action="ignore"):
        with torch.no_grad():
            torch.jit.trace(_FromUnitRange(bundle).eval(), torch.rand(2, 3, side, side)).save(f"{results}/model.pt")
        model = LocalModelTorchScript(described, f"{results}/model.pt")
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            started = time.perf_counter()
            segment_and_patch_one_slide(slide, results, side, spacing)
            run_inference(slide.parent, results, model, num_workers=workers)
            seconds = time.perf_counter() - started
        [table] = Path(results).rglob("*.csv")
        return len(table.read_text().splitlines()) - 1, seconds


class _FromUnitRange(torch.nn.Module):
    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self.network = load_network(bundle)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        # The network's own forward pass would be traced for one batch size only.
        network, scaled = self.network, self.network.normalise(255 * images)
        return torch.stack([network.model(view_of(scaled, *view)) for view in VIEWS[: network.views]]).mean(dim=0)
