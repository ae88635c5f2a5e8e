"""Brownian ReLU for Hugging Face models, a fast trainer of text classifiers, and the calculus behind them.

Each name loads on first use, so that the command can read its flags before torch is imported.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .core import *  # noqa: F403
    from .plugin import *  # noqa: F403
    from .study.loop import compare as compare
    from .text.estimator import TextClassifier as TextClassifier
    from .text.estimator import TextRegressor as TextRegressor

__version__ = "0.2.0"

_NAMES = {
    "core": "BrownianPath BrownianReLU Density ExponentialRectangle Gaussian Langevin LinearRectangle "
    "MinimizeResult brownian_relu minimize nonlocal_derivative nonlocal_gradient nonlocal_taylor",
    "plugin": "AlphaSchedule PatchStatus from_pretrained patch sampling status unpatch",
    "study.loop": "compare",
    "text.estimator": "TextClassifier TextRegressor",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _NAMES:
        return importlib.import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(__getattr__(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
