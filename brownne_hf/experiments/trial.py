"""One MLP, trained and scored: a plain function of its settings, its data and a seed."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ..core.checks import check_positive, check_whole
from ..plugin import patch
from .images import ImageData, Images

HIDDEN_WIDTHS = {"standard": (128,) * 3 + (64,) * 3, "adversarial": (128,) * 6 + (64,) * 6}
# From the studies in results/. Their standard MLP gains more at 0.25 and 0.5, but those lose on the digits.
_USUAL_NOISE = {
    "standard": {"layers": (0,), "alpha": 0.1},
    "adversarial": {"layers": tuple(range(12)), "alpha": 0.03},
}


@dataclass(frozen=True, kw_only=True)
class Mlp:
    architecture: Literal["standard", "adversarial"] = "standard"
    """Hidden layers: 128 x 3 then 64 x 3, or twice as deep, 128 x 6 then 64 x 6."""
    layers: tuple[int, ...] | None = None
    """The Brownian activations, from zero; none makes a plain MLP. Default: 0, or all if adversarial."""
    alpha: float | None = None
    """Strength of the noise. Default: 0.1, or 0.03 if adversarial."""
    brownian_n: int = 0
    """The density's n; each step up doubles the variance of the backward noise."""
    brownian_v: float = 1.0
    """The derivative's direction."""
    dropout: float = 0.0
    """Dropout after every activation."""
    train_fraction: float = 1.0
    """Share of the training images to use, drawn by the seed."""
    num_train_epochs: int = 30
    """Passes over those images."""
    learning_rate: float = 1e-3
    """Adam's learning rate."""
    per_device_train_batch_size: int = 128
    """Images in a step."""

    def __post_init__(self) -> None:
        if not 0 < self.train_fraction <= 1:
            raise ValueError(
                f"--train_fraction={self.train_fraction}: it must be above 0 and at most 1, as in 0.1."
            )
        if not 0 <= self.dropout < 1:
            raise ValueError(f"--dropout={self.dropout}: it must be at least 0 and below 1.")
        check_whole("--num_train_epochs", self.num_train_epochs, 1)
        check_whole("--per_device_train_batch_size", self.per_device_train_batch_size, 1)
        check_positive("--learning_rate", self.learning_rate)

    @property
    def noise(self) -> dict[str, Any]:
        """`layers` and `alpha`, with the architecture's own for those left open."""
        usual = _USUAL_NOISE[self.architecture]
        return usual | {name: own for name in usual if (own := getattr(self, name)) is not None}


Trial = Mlp  # Its name in 0.1.0.


class LossNotFinite(ValueError):
    """The training loss is no longer finite."""


@dataclass(frozen=True)
class MlpScores:
    ranks: Tensor
    """For each test image, how many classes the model put above the right one."""
    train_rows: int
    train_losses: list[float]
    """The mean loss in each epoch, with noise and dropout on."""
    train_seconds: float

    @property
    def top1(self) -> float:
        return top(1, self.ranks)

    @property
    def top3(self) -> float:
        return top(3, self.ranks)


def run_trial(
    mlp: Mlp, data: ImageData, seed: int, after_epoch: Callable[[nn.Module], None] | None = None
) -> MlpScores:
    """Train on a share of `data.train`, and score on `data.test` after the last epoch.

    Runs with one seed are paired: whatever their noise and dropout, they get the same images, initial
    weights and order of batches. torch's own generator is left as it was.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        # Noise and dropout draw from torch's generator, so the data's order needs its own.
        order = torch.Generator().manual_seed(int(torch.randint(2**62, ())))
        count = max(1, round(mlp.train_fraction * len(data.train)))
        rows = torch.randperm(len(data.train), generator=order)[:count]
        model = build_mlp(mlp, data.train.pixels[0].numel(), data.classes)
        optimizer = torch.optim.Adam(model.parameters(), lr=mlp.learning_rate, fused=True)
        losses, seconds = [], 0.0
        for _ in range(mlp.num_train_epochs):
            began = time.perf_counter()
            batches = rows[torch.randperm(count, generator=order)].split(mlp.per_device_train_batch_size)
            losses.append(_train_epoch(model, optimizer, data.train, batches) / count)
            seconds += time.perf_counter() - began
            if after_epoch is not None:
                after_epoch(model)
    return MlpScores(label_ranks(model, data.test), count, losses, seconds)


def build_mlp(mlp: Mlp, inputs: int, classes: int) -> nn.Sequential:
    model = nn.Sequential()
    for width in HIDDEN_WIDTHS[mlp.architecture]:
        model.extend([nn.Linear(inputs, width), nn.ReLU()])
        if mlp.dropout:
            model.append(nn.Dropout(mlp.dropout))
        inputs = width
    model.append(nn.Linear(inputs, classes))
    if mlp.noise["layers"]:
        patch(model, list(mlp.noise["layers"]), alpha=mlp.noise["alpha"], n=mlp.brownian_n, v=mlp.brownian_v)
    return model


@torch.no_grad()
def label_ranks(model: nn.Module, images: Images) -> Tensor:
    """Where each image's label stands among the model's guesses, from zero, with noise and dropout off."""
    model.eval()
    logits = torch.cat([model(_inputs(pixels)) for pixels in images.pixels.split(1024)])
    guesses = logits.argsort(dim=1, descending=True, stable=True)
    return (guesses == images.labels[:, None]).byte().argmax(1)


def top(k: int, ranks: Tensor) -> float:
    return (ranks < k).double().mean().item()


def _train_epoch(
    model: nn.Module, optimizer: torch.optim.Optimizer, images: Images, batches: tuple[Tensor, ...]
) -> float:
    model.train()
    total = torch.zeros(())
    for rows in batches:
        logits = model(_inputs(images.pixels.index_select(0, rows)))
        loss = nn.functional.cross_entropy(logits, images.labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total.add_(loss.detach(), alpha=len(rows))
    if not total.isfinite():
        raise LossNotFinite(
            f"The training loss became {total.item()}: lower --learning_rate, --alpha or --brownian_n."
        )
    return total.item()


def _inputs(pixels: Tensor) -> Tensor:
    return pixels.flatten(1).float().div_(255)
