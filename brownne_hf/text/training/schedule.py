"""How long training takes, and which rows each process sees at each step."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from brownne_hf.text.options import LearningOptions
from brownne_hf.text.recipe import Recipe

_WARMUP_SHARE = 0.06


@dataclass(frozen=True)
class Schedule:
    """Nothing here depends on how a step's rows are shared among processes and accumulation steps."""

    rows: int
    batch_size: int
    """Rows to a step, in all."""
    steps: int
    warmup_steps: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.rows / self.batch_size)

    @property
    def epochs(self) -> float:
        return self.steps / self.steps_per_epoch

    def rows_of(self, step: int) -> np.ndarray:
        """Each epoch takes every row once, in a new order."""
        epoch, place = divmod(step, self.steps_per_epoch)
        return _shuffled(self.rows, self.seed, epoch)[place * self.batch_size : (place + 1) * self.batch_size]

    def seed_of(self, step: int, rank: int) -> int:
        """Dropout and noise are seeded anew at each step, so a checkpoint needs no generator's state."""
        return int(np.random.SeedSequence([self.seed, step, rank]).generate_state(1)[0])


@functools.lru_cache(maxsize=1)
def _shuffled(rows: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(rows)


def choose_schedule(options: LearningOptions, recipe: Recipe, rows: int, world_size: int) -> Schedule:
    shared = (options.per_device_train_batch_size or 0) * options.gradient_accumulation_steps * world_size
    batch_size = shared or recipe.batch_size(rows)
    epoch = math.ceil(rows / batch_size)
    asked = options.num_train_epochs and max(1, round(options.num_train_epochs * epoch))
    steps = options.max_train_steps or int(asked or recipe.steps(rows, epoch))
    warmup = int(_WARMUP_SHARE * steps) if options.num_warmup_steps is None else options.num_warmup_steps
    return Schedule(rows, batch_size, steps, warmup, options.seed)


def share_out(
    rows: np.ndarray, lengths: np.ndarray, rank: int, world_size: int, parts: int
) -> list[np.ndarray]:
    """One process's batches of a step's rows, which have `lengths`.

    Dealing them out by length gives the processes equal work, and each batch little padding.
    """
    own = rows[np.argsort(-lengths, kind="stable")][rank::world_size]
    return [batch for batch in np.array_split(own, parts) if len(batch)]
