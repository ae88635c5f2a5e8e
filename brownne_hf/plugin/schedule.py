"""A callback for transformers' Trainer that changes alpha as training goes on."""

import math
from collections.abc import Callable
from typing import Any

from torch import nn

from ..core.activation import BrownianReLU
from .patching import brownian_activations

_SHAPES: dict[str, Callable[[float], float]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "ramp": lambda progress: progress,
}


class AlphaSchedule:
    """Multiplies each patched alpha by `shape(progress)`, where progress runs from 0 towards 1.

    `shape` is a function, or "linear" or "cosine" (both fall to zero), or "ramp" (rises from zero). The
    factor holds only during a step, so checkpoints keep the alphas that were given to `patch`, and a resumed
    run follows the same curve. A compiled model is not recompiled.
    """

    def __init__(self, shape: str | Callable[[float], float] = "linear") -> None:
        if not callable(shape) and shape not in _SHAPES:
            raise ValueError(
                f"shape={shape!r}: it must be one of {list(_SHAPES)}, or a function of the progress."
            )
        self.shape = shape if callable(shape) else _SHAPES[shape]
        self._peaks: dict[BrownianReLU, float] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, *, model: nn.Module, **kwargs: Any) -> None:
        self._scale(1.0)  # An interrupted run stops in the middle of a step.
        self._peaks = {activation: activation.alpha for activation in brownian_activations(model)}

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._scale(self.shape(state.global_step / state.max_steps))

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._scale(1.0)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._scale(1.0)
        self._peaks = {}

    def __getattr__(self, name: str) -> Callable[..., None]:
        # Inheriting the other events from TrainerCallback would make `import brownne_hf` import transformers.
        if name.startswith("on_"):
            return lambda *args, **kwargs: None
        raise AttributeError(name)

    def _scale(self, factor: float) -> None:
        for activation, peak in self._peaks.items():
            activation.alpha = peak * factor
