"""Brownian ReLU for Hugging Face models, and the nonlocal calculus behind it."""

from .core import *  # noqa: F403
from .plugin import *  # noqa: F403
