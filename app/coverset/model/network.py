"""A bundle's network, from uint8 pixels to logits."""

from typing import Any, cast

import safetensors.torch
import timm
import torch
from torch import Tensor, nn

from coverset.model.architecture import build_from, heads
from coverset.model.bundle import VIEWS, Bundle, ModelConfig, damaged
from coverset.model.head import tapped_blocks


class Network(nn.Module):
    """Wraps a timm model with its normalisation and test-time averaging."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, config: ModelConfig) -> None:
        super().__init__()
        self.model = model
        self.views, self._classes = config.views, len(config.network_classes)
        self.register_buffer("mean", 255 * torch.tensor(config.mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(config.std).view(1, 3, 1, 1), persistent=False)

    def narrow_to(self, dtype: torch.dtype) -> "Network":
        """Compute in a 16-bit type, but for the normalising and the classifier, where it would make logits tie."""
        classifiers = heads(self.model) if self._classes else []
        kept = [{name: tensor.clone() for name, tensor in each.state_dict().items()} for each in classifiers]
        self.model.to(dtype)
        for classifier, weights in zip(classifiers, kept, strict=True):
            classifier.float().load_state_dict(weights)
            classifier.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        return self

    def normalise(self, images: Tensor) -> Tensor:
        """Scale (n, 3, height, width) values from 0 to 255 as the model expects."""
        return (images - self.mean) / self.std

    def forward(self, pixels: Tensor) -> Tensor:
        """Map (n, height, width, 3) uint8 pixels to (n, classes) logits."""
        return self.infer(pixels)[0]

    def infer(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the embeddings, in fp32, as `Engine` describes them."""
        model: Any = self.model
        images = self.normalise(pixels.permute(0, 3, 1, 2)).to(next(model.parameters()).dtype)
        views, tapped = torch.cat([view_of(images, *view) for view in VIEWS[: self.views]]), []
        if isinstance(model, timm.models.VisionTransformer) and tapped_blocks(len(model.blocks)):
            before = [block - 1 for block in tapped_blocks(len(model.blocks))]
            features, tapped = cast(Any, model).forward_intermediates(views, before, output_fmt="NLC")
        else:
            features = model.forward_features(views)
        normed = [nn.functional.layer_norm(each.float(), each.shape[2:], eps=1e-6) for each in tapped]
        moments = [*(each.mean(dim=1) for each in normed), *(each.std(dim=1, correction=0) for each in normed)]
        parts = torch.stack([model.forward_head(features, pre_logits=True).float().flatten(1), *moments], dim=1)
        logits, embeddings = (
            output.unflatten(0, (self.views, len(pixels))).mean(dim=0)
            for output in (model.forward_head(features).float().flatten(1), parts)
        )
        # Without a classifier, timm gives the embedding again.
        return logits if self._classes else logits[:, :0], embeddings


def view_of(images: Tensor, swap: bool, axes: tuple[int, ...]) -> Tensor:
    turned = images.transpose(2, 3) if swap else images
    return turned.flip([axis + 2 for axis in axes]) if axes else turned


def load_network(bundle: Bundle) -> Network:
    """Build the network in fp32 on the CPU, whatever precision its weights were saved in."""
    config = bundle.config
    try:
        model = build_from(config)
        model.load_state_dict(safetensors.torch.load(bundle.weights))
        return Network(model, config).eval()
    except Exception as error:
        raise damaged(bundle.name, error) from error
