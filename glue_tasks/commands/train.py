"""`brownne train`: the library's training, in a folder, with trackers and a patient Ctrl-C."""

import contextlib
import logging
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

from accelerate import Accelerator
from accelerate.tracking import get_available_trackers

from brownne_hf.errors import UserError, setting
from brownne_hf.text.runs.folder import CHECKPOINT, chosen_output, new_folder, run_output
from brownne_hf.text.runs.settings import storable
from brownne_hf.text.train import Job, prepare, train_into
from brownne_hf.text.training.fit import Reporting
from glue_tasks.launch import start_together
from glue_tasks.settings import TrainSettings
from glue_tasks.source import load_source

logger = logging.getLogger("brownne_hf.train")


def train(settings: TrainSettings) -> Path:
    """Train, or carry on a stopped run. Returns the run folder."""
    _check_trackers(settings.report_to)
    hardware = start_together(settings)
    output = hardware.on_main(lambda: chosen_output(settings))
    if output and settings.resume_from_checkpoint and not (output.path / CHECKPOINT).exists():
        logger.info("The run in %s is already finished.", output.path)
        return output.path

    with hardware.in_use():
        job = prepare(settings, *load_source(settings, settings.seed), hardware)
        if output is None:
            name = settings.task_name or Path(settings.train_file or settings.dataset_name or "run").stem
            output = run_output(hardware.on_main(lambda: new_folder(name)), vars(settings), overwrite=False)
        with (
            _trackers(settings.report_to, job, output.path) as reporting,
            _stop_requests(patient=hardware.world_size > 1) as requested,
        ):
            train_into(job, output, settings, reporting, requested.is_set)
    logger.info("Saved in %s", output.path)
    return output.path


def _check_trackers(names: tuple[str, ...]) -> None:
    # Accelerate would skip a missing one in silence.
    installed = [tracker.value for tracker in get_available_trackers()] if names else []
    for name in names:
        if name not in (*installed, "all"):
            raise UserError(
                f"{setting('report_to', name)}: no such tracker is installed "
                f"(found: {', '.join(installed) or 'none'}). Install one, such as tensorboard."
            )


@contextlib.contextmanager
def _trackers(names: tuple[str, ...], job: Job, folder: Path) -> Iterator[Reporting]:
    """They start with the first value, by when the run has claimed its folder."""
    started: list[Accelerator] = []

    def log(values: dict[str, float], step: int) -> None:
        if names and not started:
            cpu = job.trainee.network.hardware.device.type == "cpu"
            started.append(Accelerator(cpu=cpu, log_with=list(names), project_dir=str(folder / "logs")))
            started[0].init_trackers(
                "brownne", {k: str(v) for k, v in storable(job.settings, folder).items()}
            )
        for accelerator in started:
            accelerator.log(values, step)

    try:
        yield Reporting(log=log)
    finally:
        for tracker in (tracker for accelerator in started for tracker in accelerator.trackers):
            tracker.finish()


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
