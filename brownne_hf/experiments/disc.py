"""Images of a translating disc: the image articulation manifold of section 5.1."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Disc:
    """A white disc on a black square of `size` pixels a side; `radius` is a share of the side.

    A parameter `theta` of shape `(..., 2)` runs from (0, 0), where the disc touches the top and left edges,
    to (1, 1), where it touches the other two. Shape `(..., 1)` moves the disc along the diagonal.
    """

    size: int = 128
    radius: float = 0.1

    def render(self, theta: Tensor) -> Tensor:
        """Images `(m, size, size)` for parameters `(m, d)`. A pixel holds the exact share of it covered."""
        patches, where = self.patches(theta, torch.arange(len(theta)))
        return theta.new_zeros(len(theta), self.size, self.size).index_put_(where, patches)

    def patches(self, theta: Tensor, image: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
        """The square of pixels around each disc, and its index into the numbered `image` of a stack."""
        radius = self.radius * self.size
        side = min(math.ceil(2 * radius) + 1, self.size)
        centre = radius + theta.expand(-1, 2) * (self.size - 2 * radius)
        first = (centre - radius).floor().long().clamp(0, self.size - side)
        edges = first[..., None] + torch.arange(side + 1)
        rows, columns = ((edges - centre[..., None]) / radius).clamp(-1, 1).unbind(1)
        area = _area_to_corner(rows[:, :, None], columns[:, None, :])
        patches = (area.diff(dim=1).diff(dim=2) * radius**2).clamp(0, 1)
        return patches, (image[:, None, None], edges[:, 0, :-1, None], edges[:, 1, None, :-1])


class Mismatch:
    """The objective `||render(theta) - targets[run]||`, which sees the target images and not their theta."""

    def __init__(self, disc: Disc, targets: Tensor) -> None:
        self.disc, self.targets = disc, targets
        self._energy = torch.linalg.vector_norm(targets, dim=(1, 2)).square()

    def __call__(self, theta: Tensor, run: Tensor) -> Tensor:
        patches, where = self.disc.patches(theta, run)
        # Outside its patch an image is black, so there the difference is the target itself.
        change = (patches * (patches - 2 * self.targets[where])).sum((1, 2))
        return (self._energy[run] + change).clamp(min=0).sqrt()


def _area_to_corner(a: Tensor, b: Tensor) -> Tensor:
    """The signed area of the unit disc within the rectangle from its centre to the corner `(a, b)`."""

    def strip(s: Tensor) -> Tensor:
        return (s.abs() * (1 - s * s).sqrt() + s.abs().asin()) / 2 - math.pi / 8

    return torch.where(a * a <= 1 - b * b, a * b, (strip(a) + strip(b)) * a.sign() * b.sign())
