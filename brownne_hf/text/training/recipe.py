"""How long to train, and which rows each process sees at each step."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from brownne_hf.text.options import TrainSettings
from glue_tasks.tasks import TASKS

_WARMUP_SHARE = 0.06

# A new head and adapter take a few hundred steps to settle, however few the rows.
_ENOUGH_STEPS = 300
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 20
_MANY_ROWS = 8_000


@dataclass(frozen=True)
class Recipe:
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


def choose_recipe(settings: TrainSettings, rows: int, world_size: int) -> tuple[Recipe, TrainSettings]:
    """The recipe, and the settings with its number of epochs filled in."""
    task = TASKS[settings.task_name] if settings.task_name else None
    if settings.per_device_train_batch_size is not None:
        batch_size = settings.per_device_train_batch_size * settings.gradient_accumulation_steps * world_size
    else:
        batch_size = task.batch_size if task else 16 if rows < _MANY_ROWS else 32
    steps_per_epoch = math.ceil(rows / batch_size)

    epochs = min(max(math.ceil(_ENOUGH_STEPS / steps_per_epoch), _FEWEST_EPOCHS), _MOST_EPOCHS)
    if task is not None:
        sampled = settings.train_fraction < 1 or settings.max_train_samples == rows
        epochs = max(epochs, task.epochs) if sampled and task.is_glue else task.epochs
    if settings.max_train_steps is None:
        settings = replace(settings, num_train_epochs=settings.num_train_epochs or epochs)
    steps = settings.max_train_steps or (settings.num_train_epochs or epochs) * steps_per_epoch
    warmup = int(_WARMUP_SHARE * steps) if settings.num_warmup_steps is None else settings.num_warmup_steps
    return Recipe(rows, batch_size, steps, warmup, settings.seed), settings


def share_out(
    rows: np.ndarray, lengths: np.ndarray, rank: int, world_size: int, parts: int
) -> list[np.ndarray]:
    """One process's batches of a step's rows, which have `lengths`.

    Dealing them out by length gives the processes equal work, and each batch little padding.
    """
    own = rows[np.argsort(-lengths, kind="stable")][rank::world_size]
    return [batch for batch in np.array_split(own, parts) if len(batch)]
