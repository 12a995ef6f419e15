"""Trains every layer of a network on one fold."""

import math
from dataclasses import astuple
from typing import Any

import numpy as np
import torch
from timm.optim import create_optimizer_v2  # type: ignore[attr-defined]
from torch import Tensor

from coverset.errors import ModelFailure
from coverset.inference.cpu.layouts import is_plain_vit
from coverset.inference.cpu.planning import token_schedules
from coverset.model.bundle import ModelConfig
from coverset.model.network import Network
from coverset.training.augmentation import augment
from coverset.training.batches import PASS_SIZE, images_of, in_parts, outputs_of
from coverset.training.checkpoints import Checkpoint
from coverset.training.examples import Examples, Indices
from coverset.training.merging import logits_from_merged
from coverset.training.objective import loss_weights, validate, weighted_loss
from coverset.training.patches import logits_from_patches
from coverset.training.progress import Validation
from coverset.training.recipe import Precision, Recipe
from coverset.training.splits import Fold
from coverset.training.tuner import OnStage

WARM_UP_SHARE = 0.1
# However few patches it saw before, a model ends its training on whole images, as it will be served.
WHOLE_IMAGE_SHARE = 0.05


class FineTuning:
    """Every epoch has its own seed, so a resumed run ends with the same weights as an unbroken one."""

    def __init__(self, network: Network, config: ModelConfig, examples: Examples, fold: Fold, recipe: Recipe) -> None:
        model: Any = network.model
        merges = recipe.merge and recipe.patch_share == 1 and is_plain_vit(config)
        self._schedules = token_schedules(model.patch_embed.num_patches, len(model.blocks)) if merges else []
        self._network, self._examples, self._fold, self._recipe = network, examples, fold, recipe
        self._device = network.mean.device
        self._dtype = _compute_dtype(recipe.precision, self._device)
        self._scaler = torch.GradScaler(self._device.type, enabled=self._dtype == torch.float16)
        self._weights = torch.zeros(len(examples.labels))
        self._weights[fold.training] = loss_weights(examples, fold.training, recipe)
        self._optimiser = create_optimizer_v2(
            network.model,
            recipe.optimiser,
            lr=recipe.learning_rate,
            weight_decay=recipe.weight_decay,
            layer_decay=recipe.layer_decay,
            fused=True,
        )

    def run(self, checkpoint: Checkpoint, on_progress: OnStage) -> tuple[int, Validation | None]:
        """Leave the network with its last weights or, given patience, its best. Return the epochs run."""
        model, recipe = self._network.model, self._recipe
        saved, state = checkpoint.load()
        epoch, history = state.get("epoch", 0), [Validation(*scores) for scores in state.get("history", [])]
        best = saved.get("best", {})
        if saved:
            model.load_state_dict(saved["model"])
            self._restore_optimiser(saved.get("optimiser", {}))
        while epoch < recipe.epochs and not (recipe.patience and _epochs_since_best(history) >= recipe.patience):
            stage = f"epoch {epoch + 1}" + (f" ({history[-1]})" if history else "")
            self._run_epoch(epoch, stage, on_progress)
            epoch += 1
            if len(rows := self._fold.validation):
                logits = outputs_of(model, self._network, self._examples, rows)
                history.append(validate(logits, self._examples, rows, recipe))
            if recipe.patience and _epochs_since_best(history) == 0:
                best = {name: tensor.clone() for name, tensor in model.state_dict().items()}
            groups = {"model": model.state_dict(), "best": best, "optimiser": self._optimiser_tensors()}
            checkpoint.save(groups, {"epoch": epoch, "history": [astuple(scores) for scores in history]})
        if best:
            model.load_state_dict(best)
            return epoch, history[-1 - _epochs_since_best(history)]
        return epoch, history[-1] if history else None

    def _run_epoch(self, epoch: int, stage: str, on_progress: OnStage) -> None:
        recipe = self._recipe
        random = np.random.default_rng([recipe.seed, epoch])
        torch.manual_seed(random.integers(2**63))
        batches = in_parts(random.permutation(self._fold.training), recipe.batch_size)
        steps = recipe.epochs * len(batches)
        self._network.train()
        for step, batch in enumerate(batches, start=epoch * len(batches)):
            for group in self._optimiser.param_groups:
                group["lr"] = recipe.learning_rate * group.get("lr_scale", 1) * _pace(recipe, step, steps)
            self._step(batch, recipe.patch_share if step < (1 - WHOLE_IMAGE_SHARE) * steps - 1 else 1)
            on_progress(stage, step + 1, steps)

    def _step(self, batch: Indices, patch_share: float) -> None:
        network, recipe = self._network, self._recipe
        self._optimiser.zero_grad()
        for rows in in_parts(batch, PASS_SIZE):
            images = network.normalise(augment(images_of(self._examples, rows, network), recipe))
            with torch.autocast(self._device.type, self._dtype, enabled=self._dtype is not None):
                logits = self._logits(images, patch_share)
            labels = torch.from_numpy(self._examples.labels[rows]).to(self._device)
            loss = weighted_loss(logits.float(), labels, self._weights[rows].to(self._device), recipe.label_smoothing)
            if not loss.isfinite():
                raise ModelFailure("Training diverged. Start again with --restart and a lower --learning-rate.")
            self._scaler.scale(loss / len(batch)).backward()
        if recipe.gradient_limit:
            self._scaler.unscale_(self._optimiser)
            torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.gradient_limit)
        self._scaler.step(self._optimiser)
        self._scaler.update()

    def _logits(self, images: Tensor, patch_share: float) -> Tensor:
        model = self._network.model
        if patch_share < 1:
            return logits_from_patches(model, images, patch_share)
        # Every schedule gets its turn, and so does none, since tuning chooses later and fp32 merges nothing.
        if len(self._schedules) > 1:
            return logits_from_merged(model, images, self._schedules[int(torch.randint(len(self._schedules), ()))])
        logits: Tensor = model(images)
        return logits

    def _optimiser_tensors(self) -> dict[str, Tensor]:
        state = self._optimiser.state_dict()["state"]
        return {f"{index}.{name}": tensor for index, moments in state.items() for name, tensor in moments.items()}

    def _restore_optimiser(self, tensors: dict[str, Tensor]) -> None:
        whole = self._optimiser.state_dict()
        for key, tensor in tensors.items():
            index, _, name = key.partition(".")
            whole["state"].setdefault(int(index), {})[name] = tensor
        self._optimiser.load_state_dict(whole)


def _pace(recipe: Recipe, step: int, steps: int) -> float:
    if recipe.schedule == "constant":
        return 1
    return min((step + 1) / math.ceil(WARM_UP_SHARE * steps), (steps - step) / ((1 - WARM_UP_SHARE) * steps))


def _epochs_since_best(history: list[Validation]) -> int:
    return len(history) - 1 - int(np.argmin([scores.loss for scores in history])) if history else 0


def _compute_dtype(precision: Precision, device: torch.device) -> torch.dtype | None:
    """Mixed precision only where the hardware has it: emulated, it is many times slower than fp32."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bf16" else None
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    capabilities = torch.cpu.get_capabilities()
    return torch.bfloat16 if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else None
