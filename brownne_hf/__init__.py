"""Brownian ReLU for Hugging Face models, and the nonlocal calculus behind it."""

from . import core, plugin
from .core import *  # noqa: F403
from .plugin import *  # noqa: F403

__all__ = []
__all__ += core.__all__
__all__ += plugin.__all__
