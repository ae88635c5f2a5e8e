"""The training loop: steps, a score for each epoch, checkpoints, and stopping on request."""

import contextlib
import logging
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from brownne_hf.errors import Stopped, UserError
from brownne_hf.text.objectives.metrics import describe
from brownne_hf.text.training.checkpoint import Progress, save_checkpoint
from brownne_hf.text.training.learner import Learner

logger = logging.getLogger(__name__)


def run_loop(
    learner: Learner,
    progress: Progress,
    validate: Callable[[], dict[str, float]],
    checkpoint: Path,
    every: str,
) -> None:
    """Train from `progress` to the recipe's last step, adding to it. `every` is --checkpointing_steps."""
    accelerator, recipe = learner.accelerator, learner.recipe
    interval = recipe.steps_per_epoch if every == "epoch" else int(every)

    def save() -> None:
        if accelerator.is_main_process:
            save_checkpoint(checkpoint, learner.state(), progress)

    first = saved = progress.step
    bar = tqdm(
        total=recipe.steps,
        initial=first,
        unit="step",
        disable=not (accelerator.is_main_process and logger.isEnabledFor(logging.INFO)),
        mininterval=0.1 if sys.stderr.isatty() else 30,
    )
    with bar, _stop_requests(patient=accelerator.num_processes > 1) as requested:
        save()
        for index in range(first, recipe.steps):
            began = time.perf_counter()
            step = learner.step(index, requested.is_set)
            if step.diverged:
                raise UserError(
                    f"The loss or its gradient is not finite at step {index + 1}. Lower --learning_rate, "
                    f"--alpha or --brownian_n, and train again. {checkpoint} still holds step {saved}."
                )
            if index > first:  # The first step also loads and compiles kernels.
                progress.timed_seconds += time.perf_counter() - began
                progress.timed_tokens += step.tokens
            progress.losses.append(step.loss)
            accelerator.log(
                {"train/loss": step.loss, "train/learning_rate": step.learning_rate}, progress.step
            )
            bar.set_postfix_str(f"loss {np.mean(progress.losses[-20:]):.3f}", refresh=False)
            bar.update()

            if progress.step % recipe.steps_per_epoch == 0 or progress.step == recipe.steps:
                _end_epoch(learner, progress, validate())
            if progress.step % interval == 0 or step.stop:
                save()
                saved = progress.step
            if step.stop:
                raise Stopped(
                    f"Stopped after step {saved} of {recipe.steps}. Carry on with:\n"
                    f"  brownne train --resume_from_checkpoint {shlex.quote(str(checkpoint.parent))}"
                )


def _end_epoch(learner: Learner, progress: Progress, scores: dict[str, float]) -> None:
    epoch = round(progress.step / learner.recipe.steps_per_epoch, 2)
    loss = float(np.mean(progress.losses[progress.epochs[-1]["step"] if progress.epochs else 0 :]))
    progress.epochs.append({"epoch": epoch, "step": progress.step, "train_loss": loss, "metrics": scores})
    learner.accelerator.log({f"validation/{name}": value for name, value in scores.items()}, progress.step)
    logger.info("Epoch %g: %s", epoch, describe({"train loss": loss, **scores}))


@contextlib.contextmanager
def _stop_requests(*, patient: bool) -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM sets the event. A second Ctrl-C acts at once, unless `patient`.

    Launchers pass on the Ctrl-C that their processes have had already.
    """
    requested = threading.Event()

    def request(number: int, _: object) -> None:
        if requested.is_set() and number == signal.SIGINT and not patient:
            raise KeyboardInterrupt
        requested.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
