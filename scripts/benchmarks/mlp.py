"""What one Brownian layer adds to the time of an MLP run on a tenth of EMNIST, on one thread."""

import dataclasses
import statistics
from pathlib import Path

import torch
import tyro

from brownne_hf.experiments.images import load_emnist
from brownne_hf.experiments.trial import Trial, run_trial


def main(data_dir: Path | None = None, pairs: int = 7) -> None:
    """Time `pairs` pairs of runs, plain and Brownian, taking turns to go first."""
    torch.set_num_threads(1)
    data = load_emnist(data_dir)
    trials = {"plain": Trial(layers=(), train_fraction=0.1), "brownian": Trial(train_fraction=0.1)}
    seconds: dict[str, list[float]] = {name: [] for name in trials}
    for name, trial in trials.items():
        first, second = (run_trial(dataclasses.replace(trial, num_train_epochs=1), data, 0) for _ in range(2))
        print(f"{name}: {first.train_seconds - second.train_seconds:.2f} s to warm up, once in a process")
    for seed in range(pairs):
        for name in sorted(trials, reverse=seed % 2 == 1):
            seconds[name].append(run_trial(trials[name], data, seed).train_seconds)
    ratios = [noisy / plain for plain, noisy in zip(*seconds.values(), strict=True)]
    for name, values in {**seconds, "ratio": ratios}.items():
        print(f"{name}: median {statistics.median(values):.3f}, from {min(values):.3f} to {max(values):.3f}")


if __name__ == "__main__":
    tyro.cli(main, use_underscores=True)
