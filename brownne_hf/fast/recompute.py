"""Makes a checkpointed recomputation draw the same random numbers on a Mac's GPU."""

from contextlib import AbstractContextManager, nullcontext

import torch


def checkpoint_contexts() -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
    """A `context_fn` for `torch.utils.checkpoint`, with `use_reentrant=False`.

    torch replays the generators of the CPU and of CUDA, but not that of MPS.
    """
    return nullcontext(), _Replay() if torch.backends.mps.is_available() else nullcontext()


class _Replay(AbstractContextManager[None]):
    def __init__(self) -> None:
        self.first_pass = torch.mps.get_rng_state()

    def __enter__(self) -> None:
        self.outside = torch.mps.get_rng_state()
        torch.mps.set_rng_state(self.first_pass)

    def __exit__(self, *_: object) -> None:
        torch.mps.set_rng_state(self.outside)
