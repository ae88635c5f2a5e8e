"""An MLP with Brownian layers beside the same MLP without them (section 5.2)."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from matplotlib.figure import Figure
from torch import nn
from tqdm import tqdm

from .images import EmnistSplit, ImageData, load_digits, load_emnist
from .mlp_study import StudySettings, run_comparison
from .report import Report, panels, stored_settings
from .trial import build_mlp, label_ranks, run_trial, top


@dataclass(frozen=True, kw_only=True)
class Settings(StudySettings):
    """Train an MLP on images, with and without a Brownian layer."""

    dataset_name: Literal["digits", "emnist"] | None = None
    """By default scikit-learn's digits, or EMNIST if a flag below is given."""
    data_dir: Path | None = None
    """A folder with EMNIST's .gz files. Without it EMNIST is downloaded, once."""
    emnist_split: EmnistSplit | None = None
    """By default the first of these that is in the folder."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dataset_name == "digits" and (self.data_dir or self.emnist_split):
            raise ValueError(
                "--data_dir and --emnist_split are for EMNIST: drop them, or --dataset_name digits."
            )


def load_data(settings: Settings) -> ImageData:
    if settings.dataset_name == "emnist" or settings.data_dir or settings.emnist_split:
        return load_emnist(settings.data_dir, settings.emnist_split)
    return load_digits()


def compare(settings: Settings) -> None:
    source = {name: stored_settings(settings)[name] for name in ("dataset_name", "data_dir", "emnist_split")}
    run_comparison(settings, lambda: load_data(settings), source)


def run(settings: Settings) -> Report:
    build_mlp(settings, 1, 1)  # Refuses bad layers or noise before any download or training.
    data = load_data(settings)
    trials = {"baseline": dataclasses.replace(settings, layers=())}
    if settings.noise["layers"]:
        trials["brownian"] = settings
    arms = {name: _train(name, trial, data) for name, trial in trials.items()}
    rows = {"train": arms["baseline"]["train_rows"], "test": len(data.test)}
    summary = [f"{data.name}: {rows['train']:,} training and {rows['test']:,} test images, one seed"]
    summary += [f"{name}: top-1 {arm['top1']:.1%}, top-3 {arm['top3']:.1%}" for name, arm in arms.items()]
    title = f"The {settings.architecture} MLP on {rows['train']:,} images of {data.name}"
    return Report(
        {"dataset": data.name, "rows": rows, "noise": settings.noise, **arms}, _draw(title, arms), summary
    )


def _train(name: str, settings: Settings, data: ImageData) -> dict[str, Any]:
    curves: dict[str, list[float]] = {"top1": [], "top3": []}
    with tqdm(total=settings.num_train_epochs, desc=name, unit="epoch") as progress:

        def after_epoch(model: nn.Module) -> None:
            ranks = label_ranks(model, data.test)
            curves["top1"].append(top(1, ranks))
            curves["top3"].append(top(3, ranks))
            progress.update()

        scores = run_trial(settings, data, settings.seed, after_epoch)
    return {
        "top1": scores.top1,
        "top3": scores.top3,
        "train_rows": scores.train_rows,
        "train_seconds": scores.train_seconds,
        "by_epoch": {"train_loss": scores.train_losses, **curves},
    }


def _draw(title: str, arms: dict[str, Any]) -> Figure:
    labels = {"train_loss": "training loss", "top1": "test top-1 accuracy", "top3": "test top-3 accuracy"}
    figure, axes = panels(1, len(labels))
    figure.suptitle(title)
    for axis, (key, label) in zip(axes, labels.items(), strict=True):
        for name, arm in arms.items():
            curve = arm["by_epoch"][key]
            axis.plot(range(1, len(curve) + 1), curve, ".-", label=f"{name}, ends at {curve[-1]:.3f}")
        axis.set(xlabel="epoch", ylabel=label)
        axis.legend()
    return figure
