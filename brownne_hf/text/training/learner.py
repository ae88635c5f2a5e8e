"""One optimisation step, on any number of processes, and the state that it carries to the next."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from transformers import get_scheduler

from brownne_hf.fast.packing import send
from brownne_hf.text.model.encoding import Encoded
from brownne_hf.text.model.trainee import Trainee
from brownne_hf.text.plan import Plan
from brownne_hf.text.training.schedule import share_out


@dataclass(frozen=True)
class Step:
    loss: float
    tokens: int
    learning_rate: float
    diverged: bool
    """The loss or the gradient was not finite, and the weights are ruined."""
    stop: bool
    """Some process was asked to stop."""


class Learner:
    """AdamW on the trainable weights. A step takes its rows in `parts` batches, and waits just once.

    The processes add up their gradients in one message a step, without DDP: LoRA's are small, and a process
    may have no rows in an epoch's last step.
    """

    def __init__(
        self, trainee: Trainee, plan: Plan, encoded: Encoded, targets: np.ndarray, parts: int = 1
    ) -> None:
        self.network, self.objective = trainee.network, trainee.objective
        self.hardware = self.network.hardware
        self.plan, self.encoded, self.targets, self.parts = plan, encoded, targets, parts
        self.weighting, offsets = np.ones((len(targets), 1), np.float32), np.zeros(1, np.float32)
        if plan.class_weight == "balanced":
            self.weighting, offsets = self.objective.balance_in_training(targets)
        self.offsets = send(offsets, self.hardware.device)
        self.network.path.train()
        self.network.model.train()
        self.weights = trainee.weights
        self.trained = [weight for weight in self.weights.values() if weight.requires_grad]
        groups = [
            {"params": [w for w in self.trained if w.ndim > 1], "weight_decay": plan.weight_decay},
            {"params": [w for w in self.trained if w.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, plan.learning_rate, fused=True)
        rates = get_scheduler(
            plan.lr_scheduler_type, self.optimizer, plan.schedule.warmup_steps, plan.schedule.steps
        )
        self.rate_factor = rates.lr_lambdas[0]
        # Each overflow costs a step, and from torch's own first scale a short run would lose many.
        self.scaler = torch.GradScaler(
            self.hardware.device.type, 2**10, enabled=self.network.dtype == torch.float16
        )

    def step(self, index: int, stop_requested: Callable[[], bool] = bool) -> Step:
        rows = self.plan.schedule.rows_of(index)
        loss, stops = self._add_up(self._accumulate(rows, index), stop_requested())
        self.scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self.trained, self.plan.max_grad_norm or math.inf)
        rate = self.plan.learning_rate * self.rate_factor(index)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        mean_loss, size, stopping = torch.stack([loss, norm, stops]).tolist()
        # In fp16 the loss scaler probes for overflow, and skips those steps itself.
        diverged = not (math.isfinite(mean_loss) and (math.isfinite(size) or self.scaler.is_enabled()))
        return Step(mean_loss, int(self.encoded.lengths(rows).sum()), rate, diverged, stopping > 0)

    def _accumulate(self, rows: np.ndarray, index: int) -> Tensor:
        """This process's share of the mean loss over `rows`, and of its gradient."""
        hardware = self.hardware
        hardware.seed(self.plan.schedule.seed_of(index, hardware.rank))
        total = self.scaler.scale(torch.zeros((), device=hardware.device))  # This also starts the scaler.
        for batch in share_out(
            rows, self.encoded.lengths(rows), hardware.rank, hardware.world_size, self.parts
        ):
            targets, weights = (send(a[batch], hardware.device) for a in (self.targets, self.weighting))
            terms = self.objective.loss(self.network.forward(self.encoded, batch) + self.offsets, targets)
            loss = (terms * weights).sum() / len(rows)
            self.scaler.scale(loss).backward()
            total += loss.detach()
        return total

    def _add_up(self, loss: Tensor, stop: bool) -> tuple[Tensor, Tensor]:
        weights, stops = self.trained, torch.full_like(loss, stop)
        grads = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        if self.hardware.world_size > 1:
            pieces = [piece.flatten() for piece in (loss, stops, *grads)]
            loss, stops, *grads = self.hardware.add_up(torch.cat(pieces)).split([len(p) for p in pieces])
        for weight, grad in zip(weights, grads, strict=True):
            if weight.grad is not grad:
                weight.grad = grad.view_as(weight)
        return loss.squeeze(), stops.squeeze()

    def state(self) -> dict[str, Tensor]:
        """The adapter and the head, with the optimiser's memory of each weight. Nothing pretrained."""
        tensors: dict[str, Tensor] = {}
        for name, weight in self.weights.items():
            entries = {"weight": weight, **self.optimizer.state.get(weight, {})}
            tensors |= {f"{name}/{kind}": tensor.detach() for kind, tensor in entries.items()}
        if scaler := self.scaler.state_dict():
            tensors |= {f"scaler/{key}": torch.tensor(scaler[key]) for key in ("scale", "_growth_tracker")}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        owners: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            owner, _, kind = key.rpartition("/")
            owners.setdefault(owner, {})[kind] = tensor.to(self.hardware.device, copy=True)
        for name, weight in self.weights.items():
            weight.data.copy_(owners[name].pop("weight"))
            if owners[name]:
                self.optimizer.state[weight] = owners[name]
        saved = {key: tensor.item() for key, tensor in owners.get("scaler", {}).items()}
        self.scaler.load_state_dict(self.scaler.state_dict() | saved)
