"""The mathematics, on torch alone."""

from .activation import BrownianReLU, brownian_relu
from .densities import Density, ExponentialRectangle, Gaussian, LinearRectangle
from .derivative import nonlocal_derivative, nonlocal_gradient, nonlocal_taylor
from .langevin import Langevin
from .optimize import MinimizeResult, minimize
from .paths import BrownianPath

__all__ = [
    "BrownianPath",
    "BrownianReLU",
    "Density",
    "ExponentialRectangle",
    "Gaussian",
    "Langevin",
    "LinearRectangle",
    "MinimizeResult",
    "brownian_relu",
    "minimize",
    "nonlocal_derivative",
    "nonlocal_gradient",
    "nonlocal_taylor",
]
