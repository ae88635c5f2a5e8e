"""One optimisation step, on any number of processes, and the state that it carries to the next."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import get_scheduler

from brownne_hf.text.model.classifier import Classifier
from brownne_hf.text.model.encoding import Encoded
from brownne_hf.text.options import RecipeSettings
from brownne_hf.text.training.recipe import Recipe, share_out


@dataclass(frozen=True)
class Step:
    loss: float
    tokens: int
    learning_rate: float
    diverged: bool
    """The loss or the gradient was not finite, and the weights were left as they were."""
    stop: bool
    """Some process was asked to stop."""


class Learner:
    """AdamW on a classifier's trainable weights.

    `targets` are class ids, or fp32 scores. The processes add up their gradients in one message a step,
    without DDP: LoRA's are small, and a process may have no rows in an epoch's last step.
    """

    def __init__(
        self,
        classifier: Classifier,
        encoded: Encoded,
        targets: np.ndarray,
        recipe: Recipe,
        settings: RecipeSettings,
        accelerator: Any,
    ) -> None:
        self.classifier, self.encoded, self.recipe = classifier, encoded, recipe
        self.settings, self.accelerator = settings, accelerator
        self.targets = torch.from_numpy(targets).to(accelerator.device)
        self.weights = {name: w for name, w in classifier.model.named_parameters() if w.requires_grad}
        groups = [
            {
                "params": [w for w in self.weights.values() if w.ndim > 1],
                "weight_decay": settings.weight_decay,
            },
            {"params": [w for w in self.weights.values() if w.ndim <= 1], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, settings.learning_rate, fused=True)
        schedule = get_scheduler(settings.lr_scheduler_type, optimizer, recipe.warmup_steps, recipe.steps)
        self.rate_factor = schedule.lr_lambdas[0]
        self.optimizer = accelerator.prepare(optimizer)
        classifier.model.train()

    def step(self, index: int, stop_requested: Callable[[], bool] = lambda: False) -> Step:
        accelerator = self.accelerator
        rows = self.recipe.rows_of(index)
        loss, stop = self._add_up(self._accumulate(rows, index), stop_requested())
        limit = self.settings.max_grad_norm or math.inf
        norm = float(accelerator.clip_grad_norm_(list(self.weights.values()), limit))
        # In fp16 the loss scaler probes for overflow, and skips those steps itself.
        diverged = not (math.isfinite(loss) and (math.isfinite(norm) or accelerator.scaler is not None))
        rate = self.settings.learning_rate * self.rate_factor(index)
        if not diverged:
            for group in self.optimizer.param_groups:
                group["lr"] = rate
            self.optimizer.step()
        self.optimizer.zero_grad()
        return Step(loss, int(self.encoded.lengths(rows).sum()), rate, diverged, stop)

    def _accumulate(self, rows: np.ndarray, index: int) -> Tensor:
        """This process's share of the mean loss over `rows`, and of its gradient."""
        accelerator = self.accelerator
        rank, world_size = accelerator.process_index, accelerator.num_processes
        torch.manual_seed(self.recipe.seed_of(index, rank))
        total = torch.zeros(1, device=accelerator.device)
        parts = self.settings.gradient_accumulation_steps
        for batch in share_out(rows, self.encoded.lengths(rows), rank, world_size, parts):
            logits = self.classifier.forward(**self.encoded.batch(batch, accelerator.device))
            loss = summed_loss(logits, self.targets[batch]) / len(rows)
            accelerator.backward(loss)
            total += loss.detach()
        return total

    def _add_up(self, loss: Tensor, stop: bool) -> tuple[float, bool]:
        weights = self.weights.values()
        for weight in weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        if self.accelerator.num_processes == 1:
            return float(loss), stop
        pieces = [loss, loss.new_tensor([stop]), *(weight.grad.flatten() for weight in weights)]
        total = self.accelerator.reduce(torch.cat(pieces), "sum")
        loss, stops, *grads = total.split([len(piece) for piece in pieces])
        for weight, grad in zip(weights, grads, strict=True):
            weight.grad = grad.view_as(weight)
        return float(loss), bool(stops)

    def state(self) -> dict[str, Tensor]:
        """The trainable weights and the optimiser's memory of each. Nothing frozen."""
        tensors: dict[str, Tensor] = {}
        for name, weight in self.weights.items():
            entries = {"weight": weight, **self.optimizer.state.get(weight, {})}
            tensors |= {f"{name}/{kind}": tensor.detach() for kind, tensor in entries.items()}
        if self.accelerator.scaler is not None:
            scaler = self.accelerator.scaler.state_dict()
            tensors |= {f"scaler/{key}": torch.tensor(scaler[key]) for key in ("scale", "_growth_tracker")}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        owners: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            owner, _, kind = key.rpartition("/")
            owners.setdefault(owner, {})[kind] = tensor.to(self.accelerator.device, copy=True)
        for name, weight in self.weights.items():
            weight.data.copy_(owners[name].pop("weight"))
            self.optimizer.state[weight] = owners[name]
        if (scaler := self.accelerator.scaler) is not None:
            saved = {key: tensor.item() for key, tensor in owners.get("scaler", {}).items()}
            scaler.load_state_dict(scaler.state_dict() | saved)


def summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    if targets.is_floating_point():
        return F.mse_loss(logits[:, 0], targets, reduction="sum")
    return F.cross_entropy(logits, targets, reduction="sum")
