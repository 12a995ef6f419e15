"""Small stand-ins for pathology foundation models, with the kinds of config that their publishers give."""

import json
from typing import NamedTuple

import timm
import torch
from timm.layers import SwiGLUPacked

MEAN, STD = (0.707, 0.579, 0.704), (0.212, 0.230, 0.178)
SMALL = {"depth": 3, "embed_dim": 96}
GATED = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
GATED_BY_NAME = {"mlp_layer": "timm.layers.SwiGLUPacked", "act_layer": "torch.nn.SiLU"}
_VIRCHOW = {"init_values": 1e-5, "num_classes": 0, "mlp_ratio": 5.3375, "global_pool": "", "dynamic_img_size": True}


class StandIn(NamedTuple):
    """`published` is in config.json, `in_code` is what the model card passes to timm, and `typed` is --model-arg."""

    architecture: str
    side: int
    published: dict
    in_code: dict
    typed: dict

    def create(self, **changes):
        torch.manual_seed(0)
        arguments = {"img_size": self.side, "num_classes": 0} | SMALL | self.published | self.in_code | changes
        model = timm.create_model(self.architecture, **arguments).eval()
        # Fresh weights, and LayerScale above all, are too nearly zero to show a mistake.
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn(parameter.shape)
        return model

    def publish(self, folder, model, **recorded):
        folder.mkdir()
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
        inputs = {"input_size": [3, self.side, self.side], "fixed_input_size": True, "mean": MEAN, "std": STD}
        config = {"architecture": self.architecture, "num_classes": model.num_classes}
        config |= {"model_args": SMALL | self.published, "pretrained_cfg": inputs | recorded}
        (folder / "config.json").write_text(json.dumps(config))
        return folder


STAND_INS = {
    "uni": StandIn("vit_large_patch16_224", 64, {}, {"init_values": 1e-5, "dynamic_img_size": True}, {}),
    "uni2": StandIn(
        "vit_giant_patch14_224",
        56,
        {"num_heads": 24, "mlp_ratio": 5.33334},
        {"init_values": 1e-5, "reg_tokens": 8, "no_embed_class": True, **GATED},
        {"mlp_layer": "SwiGLUPacked"},
    ),
    "virchow": StandIn("vit_huge_patch14_224", 56, _VIRCHOW | {"img_size": 56}, GATED, GATED_BY_NAME),
    "virchow2": StandIn("vit_huge_patch14_224", 56, _VIRCHOW | {"img_size": 56, "reg_tokens": 4}, GATED, GATED_BY_NAME),
    "h-optimus": StandIn("vit_giant_patch14_reg4_dinov2", 56, {}, {"init_values": 1e-5}, {}),
    "dinov2": StandIn("vit_small_patch14_dinov2", 56, {}, {}, {}),
}


def timms_embeddings(model, pixels):
    with torch.inference_mode():
        images = ((pixels / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)
        found = model.forward_head(model.forward_features(images), pre_logits=True)
    return found[:, 0] if found.dim() == 3 else found
