"""Speed-ups that a machine may lack: each is tried once, and then gives way to plain torch."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch

logger = logging.getLogger(__name__)

Result = TypeVar("Result")


@dataclass
class SpeedUp:
    name: str
    failed: bool = False

    def attempt(self, fast: Callable[[], Result], plain: Callable[[], Result]) -> Result:
        """`fast()`, or `plain()` if that raises or ever has. An error that both raise is the caller's."""
        if self.failed:
            return plain()
        try:
            return fast()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
        result = plain()
        self.failed = True
        logger.warning("Using plain torch, which is slower, in place of %s (%s).", self.name, reason)
        return result


NUMBA = SpeedUp("the numba kernels")
COMPILER = SpeedUp("the compiled noise")
