"""Gradient descent with the noise of a Langevin diffusion."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from .checks import check_positive

Beta = float | Callable[[int], float]


class Langevin(torch.optim.Optimizer):
    """`x <- x - lr * grad + sqrt(2 * lr / beta) * z`, with `z` standard normal from torch's generator.

    This is Euler's scheme, with time step `lr`, for `dX = -grad F dt + sqrt(2 / beta) dW`, whose stationary
    density is proportional to `exp(-beta * F)`. `beta` is a number, or a function of the number of steps
    taken so far; `math.inf` gives plain descent. Each parameter group can have its own `lr` and `beta`.

    The gradient is whatever `.grad` holds: fill it with `backward()`, or assign a `nonlocal_gradient`.
    """

    def __init__(self, params: ParamsT, lr: float, beta: Beta) -> None:
        super().__init__(params, {"lr": lr, "beta": beta, "steps": 0})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        settings = self.defaults | param_group
        check_positive("lr", settings["lr"])
        _current_beta(settings)
        super().add_param_group(param_group)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        deviations = [math.sqrt(2 * group["lr"] / _current_beta(group)) for group in self.param_groups]
        for group, deviation in zip(self.param_groups, deviations, strict=True):
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                parameter.sub_(parameter.grad, alpha=group["lr"])
                if deviation:
                    parameter.add_(torch.randn_like(parameter), alpha=deviation)
            group["steps"] += 1
        return loss

    def state_dict(self) -> dict[str, Any]:
        """The state, with the place in a schedule but not the function, which may not pickle."""
        state = super().state_dict()
        for group in state["param_groups"]:
            if callable(group["beta"]):
                del group["beta"]
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        betas = [group["beta"] for group in self.param_groups]
        super().load_state_dict(state_dict)
        for group, beta in zip(self.param_groups, betas, strict=True):
            group.setdefault("beta", beta)


def _current_beta(group: dict[str, Any]) -> float:
    beta = group["beta"](group["steps"]) if callable(group["beta"]) else group["beta"]
    if not isinstance(beta, numbers.Real) or not float(beta) > 0:
        raise ValueError(
            f"beta={beta!r} at step {group['steps']}: it must be above zero; math.inf is no noise."
        )
    return float(beta)
