"""The three families of densities that weigh the steps `t` of a difference quotient.

Each narrows towards a point mass at zero as `n` grows.
"""

import abc
import functools
import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from .checks import check_positive, check_whole

_MOST_NODES = 10_000


@dataclass(frozen=True)
class Density(abc.ABC):
    """A probability density on the real line. Subclass it to add a family."""

    n: float
    default_nodes: ClassVar[int] = 32

    @property
    @abc.abstractmethod
    def scale(self) -> float:
        """A typical step, which the points' dtype must be able to resolve."""

    @abc.abstractmethod
    def pdf(self, t: Tensor) -> Tensor:
        """The density at `t`."""

    @abc.abstractmethod
    def sample(self, shape: tuple[int, ...], generator: torch.Generator | None = None) -> Tensor:
        """Independent steps, in fp64 on the CPU."""

    @abc.abstractmethod
    def quadrature(self, nodes: int) -> tuple[Tensor, Tensor]:
        """Non-zero steps, and weights that sum to one, in fp64 on the CPU."""


class _Rectangle(Density):
    """Uniform on an interval to the right of zero."""

    @property
    @abc.abstractmethod
    def support(self) -> tuple[float, float]:
        """The interval's ends."""

    @property
    def scale(self) -> float:
        return self.support[0]

    def pdf(self, t: Tensor) -> Tensor:
        low, high = self.support
        return ((low <= t) & (t <= high)).to(t.dtype) / (high - low)

    def sample(self, shape: tuple[int, ...], generator: torch.Generator | None = None) -> Tensor:
        return _blank(shape).uniform_(*self.support, generator=generator)

    def quadrature(self, nodes: int) -> tuple[Tensor, Tensor]:
        check_whole("nodes", nodes, 1, _MOST_NODES)
        low, high = self.support
        roots, weights = _gauss_legendre(nodes)
        return low + (high - low) * (roots + 1) / 2, weights / 2


class LinearRectangle(_Rectangle):
    """Uniform on `[1/n, 1/(n-1)]`, for `n >= 2`."""

    def __init__(self, n: int) -> None:
        check_whole("n", n, 2, 10**12)
        super().__init__(int(n))

    @property
    def support(self) -> tuple[float, float]:
        return 1 / self.n, 1 / (self.n - 1)


class ExponentialRectangle(_Rectangle):
    """Uniform on `[2^-n, 2^-(n-1)]`, for `n >= 0`."""

    def __init__(self, n: int) -> None:
        check_whole("n", n, 0, 1000)
        super().__init__(int(n))

    @property
    def support(self) -> tuple[float, float]:
        return 2.0**-self.n, 2.0 ** (1 - self.n)


class Gaussian(Density):
    """Normal, with mean zero and deviation `1/n`, for any `n > 0`."""

    default_nodes = 64

    def __init__(self, n: float) -> None:
        check_positive("n", n)
        super().__init__(n)

    @property
    def scale(self) -> float:
        return 1 / self.n

    def pdf(self, t: Tensor) -> Tensor:
        return self.n / math.sqrt(2 * math.pi) * torch.exp(-((self.n * t) ** 2) / 2)

    def sample(self, shape: tuple[int, ...], generator: torch.Generator | None = None) -> Tensor:
        return _blank(shape).normal_(std=self.scale, generator=generator)

    def quadrature(self, nodes: int) -> tuple[Tensor, Tensor]:
        """The midpoint rule, within eight deviations of zero. An odd `nodes` is rounded up.

        It converges geometrically on smooth functions, and unlike Gauss-Hermite wastes no nodes on the far
        tails. Its nodes come in pairs about zero, which gives the principal value.
        """
        check_whole("nodes", nodes, 1, _MOST_NODES)
        half = (nodes + 1) // 2
        spacing = min(math.sqrt(math.pi / half), 8 / half)
        steps = (torch.arange(-half, half, dtype=torch.float64, device="cpu") + 0.5) * spacing * self.scale
        weights = self.pdf(steps)
        return steps, weights / weights.sum()


def check_density(density: object) -> None:
    if not isinstance(density, Density):
        raise TypeError(f"density={density!r}: it must be a density, such as ExponentialRectangle(10).")


def _blank(shape: tuple[int, ...]) -> Tensor:
    return torch.empty(shape, dtype=torch.float64, device="cpu")


@functools.lru_cache(maxsize=16)
def _gauss_legendre(nodes: int) -> tuple[Tensor, Tensor]:
    from scipy.special import roots_legendre  # Kept out of `import brownne_hf`, which it would slow.

    roots, weights = roots_legendre(nodes)
    return torch.from_numpy(roots), torch.from_numpy(weights)
