"""A record of every evaluation that an optimiser makes, from which runs are scored afterwards."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

TOLERANCE = 1e-3


class Trace:
    """Wraps an objective `fn(points, run)`, where `run` says which problem each point belongs to."""

    def __init__(self, fn: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.fn = fn
        self._calls: list[tuple[Tensor, Tensor, Tensor]] = []

    def __call__(self, points: Tensor, run: Tensor) -> Tensor:
        values = self.fn(points, run)
        self._calls.append((run, points, values))
        return values

    def history(self) -> tuple[Tensor, Tensor]:
        """Points `(runs, evaluations, d)` and values, in order. Infinity pads the shorter runs."""
        run, points, values = (torch.cat(column) for column in zip(*self._calls, strict=True))
        order, counts = run.argsort(stable=True), run.bincount().tolist()
        points, values = (
            pad_sequence(list(each[order].split(counts)), batch_first=True, padding_value=math.inf)
            for each in (points, values)
        )
        return points, values

    def errors(self, truth: Tensor) -> Tensor:
        """The distance from `truth` to each run's lowest point so far, after each evaluation."""
        points, values = self.history()
        return (points - truth[:, None]).norm(dim=-1).gather(1, values.cummin(1).indices)


def evaluations_to_tolerance(errors: Tensor) -> Tensor:
    """How many evaluations each run took to first come within the tolerance; infinity if it never did."""
    reached, index = (errors <= TOLERANCE).max(1)
    return torch.where(reached, index + 1, math.inf)
