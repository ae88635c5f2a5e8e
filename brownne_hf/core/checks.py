"""Argument checks that the public functions share."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor


def check_whole(name: str, value: Any, least: int, most: float = math.inf) -> None:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        allowed = f"{least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name}={value!r}: it must be a whole number, {allowed}.")


def check_positive(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name}={value!r}: it must be a finite number above zero.")


def as_points(name: str, value: Any) -> Tensor:
    """`value` as finite points of shape `(..., d)`. All but floating-point tensors become fp64."""
    keep = isinstance(value, Tensor) and value.is_floating_point()
    points = value if keep else torch.as_tensor(value, dtype=torch.float64)
    if points.ndim == 0 or points.numel() == 0:
        raise ValueError(
            f"{name} has shape {tuple(points.shape)}: it must hold at least one point, as shape (..., d). "
            "In one dimension, write [0.5] for 0.5."
        )
    if not points.isfinite().all():
        raise ValueError(f"{name} holds NaN or infinity: every coordinate must be finite.")
    return points


def checked_values(values: Any, points: Tensor, *, scalar: bool) -> Tensor:
    """What `fn` returned for `points` of shape `(m, d)`, once it is known to have a row for each."""
    if not isinstance(values, Tensor):
        raise TypeError(f"fn returned a {type(values).__name__}: it must return a torch tensor.")
    if (values.shape if scalar else values.shape[:1]) != points.shape[:1]:
        raise ValueError(
            f"fn returned shape {tuple(values.shape)} for points of shape {tuple(points.shape)}: it must "
            "return one value for each point. Index with x[..., 0] and reduce with dim=-1."
        )
    return values
