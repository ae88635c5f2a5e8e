"""The Brownian ReLU, as a function and as a module.

    forward   y  = base(x) + alpha * sqrt(|x|) * z1
    backward  dx = dy * (base'(x) + alpha * sqrt(2^(n+1) * |v| * (1 - ln 2)) * z2)

The added term is a two-sided Brownian motion at `x`. It has no derivative, so the backward pass draws
from the law of its nonlocal derivative instead. `z1` and `z2` are independent standard normals, fresh for
each element and each call.
"""

import functools
import math
import numbers
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from . import noise
from .speedup import COMPILER, NUMBA

# Far beyond any useful setting, and the backward noise is still finite in fp32.
_LARGEST_N = 100


def derivative_variance(n: int, v: float) -> float:
    """Variance of Brownian motion's nonlocal derivative under the exponential rectangle (Theorem 14)."""
    return 2.0 ** (n + 1) * abs(v) * (1 - math.log(2))


def brownian_relu(
    x: Tensor, alpha: float = 0.01, n: int = 10, v: float = 1.0, training: bool = True
) -> Tensor:
    """ReLU plus `alpha` times Brownian motion, for a floating-point tensor of any shape.

    `n` and `v` set the backward noise alone. With `training=False` or `alpha=0` this is plain ReLU, and
    torch's generator is left untouched.
    """
    _check_alpha(alpha)
    spread = _spread(n, v)
    if not training or alpha == 0:
        return torch.relu(x)
    return _Brownian.apply(x, None, _scalar(alpha), spread)


class BrownianReLU(nn.Module):
    """`brownian_relu` as a module: noisy in training mode, and `base(x)` in eval mode.

    `base` is the activation that the noise is added to; None means ReLU. Setting `sampling` turns the
    noise on in eval mode too. `alpha` can be changed between steps, and compiled code follows it without
    recompiling.
    """

    def __init__(
        self,
        alpha: float = 0.01,
        n: int = 10,
        v: float = 1.0,
        *,
        base: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self._spread = _spread(n, v)
        self._ever_noisy = False
        self.alpha = alpha
        self._n, self._v = int(n), float(v)
        self.base = base
        self.sampling = False

    @property
    def alpha(self) -> float:
        return self._alpha

    @alpha.setter
    def alpha(self, alpha: float) -> None:
        _check_alpha(alpha)
        self._alpha = float(alpha)
        # Not a buffer, which `.half()` would round and DDP would broadcast at every step.
        self._alpha_tensor = _scalar(alpha)
        self._ever_noisy |= alpha > 0

    @property
    def n(self) -> int:
        return self._n

    @property
    def v(self) -> float:
        return self._v

    @property
    def spread(self) -> float:
        """Deviation of the noise on the slope at `alpha=1`."""
        return self._spread

    @property
    def forward_std(self) -> float:
        """Deviation of the forward noise at `|x| = 1`."""
        return self.alpha

    @property
    def backward_std(self) -> float:
        """Deviation of the noise on the slope."""
        return self.alpha * self._spread

    @property
    def noisy(self) -> bool:
        """Whether a call draws noise."""
        # A schedule may pass through zero, and compiled code must not branch on that.
        audible = self._ever_noisy if torch.compiler.is_compiling() else self._alpha > 0
        return audible and (self.training or self.sampling)

    def forward(self, x: Tensor) -> Tensor:
        if not self.noisy:
            return torch.relu(x) if self.base is None else self.base(x)
        return add_noise(x, self.base, self._alpha_tensor, self._spread)

    def extra_repr(self) -> str:
        return f"alpha={self.alpha}, n={self.n}, v={self.v}"


def add_noise(x: Tensor, base: Callable[[Tensor], Tensor] | None, alpha: Tensor, spread: float) -> Tensor:
    """`base(x)`, or ReLU if that is None, with both noises."""
    return _Brownian.apply(x, keep(x, base), alpha, spread)


def keep(x: Tensor, base: Callable[[Tensor], Tensor] | None) -> Tensor | None:
    """`base(x)`, with `x` left intact for the noise to read."""
    return None if base is None else base(x.clone() if getattr(base, "inplace", False) else x)


class _Brownian(torch.autograd.Function):
    """Adds the noise to `kept`, or to ReLU if that is None. It saves a key, never the noise."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kept: Tensor | None, alpha: Tensor, spread: float) -> Tensor:
        if not x.is_floating_point():
            raise TypeError(
                f"A Brownian ReLU needs a floating-point tensor, not {x.dtype}; call .float() on it."
            )
        keys = noise.draw_keys(2, x.device)
        ctx.keys, ctx.alpha, ctx.spread = keys, alpha, spread
        ctx.save_for_backward(x if kept is None else None)
        return _run("forward", x, kept, keys[0], alpha)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        (x,) = ctx.saved_tensors
        dx = _run("backward", grad, x, ctx.keys[1], ctx.alpha, ctx.spread)
        return dx, grad if x is None else None, None, None


def _run(
    name: str, first: Tensor, second: Tensor | None, key: Tensor, alpha: Tensor, *spread: float
) -> Tensor:
    """The formula that `noise` and `kernels` both call `name`, by the fastest means at hand."""
    formula, rest = getattr(noise, name), (key, alpha, *spread)
    if _suits_kernel(first):
        return NUMBA.attempt(
            lambda: getattr(_kernels(), name)(first, second, int(key), math.prod(spread, start=alpha.item())),
            lambda: formula(first, second, *rest),
        )
    if _suits_compiler(first):
        return COMPILER.attempt(
            lambda: _run_fused(formula, first, second, *rest), lambda: formula(first, second, *rest)
        )
    return formula(first, second, *rest)


def _is_eager(x: Tensor) -> bool:
    """False when a compiler, a tensor subclass or a second derivative needs to see the formula itself."""
    return (
        not torch.compiler.is_compiling()
        and type(x) in (Tensor, nn.Parameter)
        and not torch.is_grad_enabled()
    )


def _suits_kernel(x: Tensor) -> bool:
    return _is_eager(x) and x.is_cpu


def _suits_compiler(x: Tensor) -> bool:
    return _is_eager(x) and x.is_cuda


@functools.cache
def _kernels() -> ModuleType:
    from . import kernels  # Importing numba takes longer than importing the rest of this package.

    return kernels


def _run_fused(formula: Callable[..., Tensor], first: Tensor, second: Tensor | None, *rest: Any) -> Tensor:
    # On flat tensors, one compiled kernel serves every shape and stride.
    flat = [None if tensor is None else tensor.ravel().detach() for tensor in (first, second)]
    return _fused(formula)(*flat, *rest).view(first.shape).detach()


@functools.cache
def _fused(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(formula, dynamic=True)


def _scalar(value: float) -> Tensor:
    return torch.tensor(value, dtype=torch.float32, device="cpu")


def _check_alpha(alpha: float) -> None:
    if not isinstance(alpha, numbers.Real) or not 0 <= alpha < math.inf:
        raise ValueError(f"alpha={alpha!r}: it must be a finite number, zero or more, such as 0.01.")


def _spread(n: int, v: float) -> float:
    """Deviation of the backward noise at `alpha=1`."""
    if not isinstance(n, numbers.Integral) or not 0 <= n <= _LARGEST_N:
        raise ValueError(f"n={n!r}: it must be a whole number from 0 to {_LARGEST_N}, such as 10.")
    if not isinstance(v, numbers.Real) or not abs(v) < math.inf:
        raise ValueError(f"v={v!r}: it must be a finite number, such as 1.0.")
    return math.sqrt(derivative_variance(n, v))
