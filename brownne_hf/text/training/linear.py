"""A regularised linear model under any objective's loss, tuned by cross-validation on its own rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from brownne_hf.text.objectives.base import Objective

# Inverse penalties, as scikit-learn's C.
_FREEDOMS = (1, 4, 16, 64)
_TEMPERATURES = 2 ** (torch.arange(-16, 13) / 4)
_FOLDS, _MOST_TUNED_ROWS, _ITERATIONS = 4, 2000, 40
_NAME_WEIGHT, _MOST_AGREEMENT = 20, 0.3


def fit_linear(
    objective: Objective, features: Tensor, targets: np.ndarray, names: Tensor | None, *, bias: bool
) -> tuple[Tensor, Tensor]:
    """The weight, shaped (features, outputs), and the bias. `features` have a mean squared norm of 1."""
    problem = _Problem(objective, features, targets, names, bias)
    order = np.argsort(objective.strata(targets), kind="stable")
    rows = order[:: -(-len(order) // _MOST_TUNED_ROWS)]
    held_out = torch.zeros(len(_FREEDOMS), len(rows), len(objective.names))
    for fold in range(min(_FOLDS, len(rows))):
        scored = np.arange(len(rows)) % _FOLDS == fold
        for outputs, (weight, offset) in zip(held_out, problem.path(rows[~scored], _FREEDOMS), strict=True):
            outputs[scored] = features[rows[scored]] @ weight + offset
    truth = torch.from_numpy(targets[rows])
    losses = torch.stack([objective.loss(outputs, truth).mean() for outputs in held_out])
    *_, best = problem.path(order, _FREEDOMS[: int(losses.argmin()) + 1])
    return best


@dataclass(frozen=True)
class _Problem:
    objective: Objective
    features: Tensor
    targets: np.ndarray
    names: Tensor | None
    bias: bool

    def path(self, rows: np.ndarray, freedoms: tuple[int, ...]) -> Iterator[tuple[Tensor, Tensor]]:
        """A solution under each penalty. Each starts from the one before."""
        x, y, outputs = self.features[rows], torch.from_numpy(self.targets[rows]), len(self.objective.names)
        prior = self._prior(x, self.targets[rows])
        # The solution lies in the span of the rows, which few rows make far smaller than the features.
        basis = torch.linalg.qr(x.T).Q
        start, x = x @ prior, F.pad(x @ basis, (0, 1), value=0.2 * self.bias)
        solution = torch.zeros(x.shape[1], outputs, requires_grad=True)
        for freedom in freedoms:
            optimizer = torch.optim.LBFGS(
                [solution],
                max_iter=_ITERATIONS,
                history_size=6,
                tolerance_change=1e-4,
                line_search_fn="strong_wolfe",
            )

            def closure(freedom: int = freedom) -> Tensor:
                solution.grad = None
                loss = self.objective.loss(start + x @ solution, y).sum() + solution[:-1].square().sum() / (
                    2 * freedom
                )
                loss.backward()
                return loss

            optimizer.step(closure)
            yield prior + basis @ solution[:-1].detach(), 0.2 * solution[-1].detach()

    def _prior(self, x: Tensor, targets: np.ndarray) -> Tensor:
        """Each class starts along its name, as far as its rows bear it out. A code counts for little."""
        if self.names is None:
            return torch.zeros(x.shape[1], len(self.objective.names))
        centres = torch.stack([x[rows].sum(0) for rows in self.objective.rows_by_class(targets).values()])
        agreement = (F.normalize(centres) * self.names).sum(1, keepdim=True).clamp(0, _MOST_AGREEMENT)
        return (_NAME_WEIGHT * agreement * self.names).T
