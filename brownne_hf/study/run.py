"""Runs a study in a folder: the forecast, the trials that are not there yet, and the report."""

import itertools
import logging
import tempfile
import time
import zlib
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..errors import Stopped
from . import cautions
from .design import Design, Trial, Workload
from .folder import (
    REPORT,
    Team,
    claim,
    count_finished,
    load_trial,
    read_study,
    save_trial,
    short_hash,
    trial_file,
)
from .procedure import conduct, rehearse
from .report import StudyResult, write_report
from .results import describe_rows, results_of
from .splits import make_splits

logger = logging.getLogger(__name__)

_ALONE = Team()


def run_study(
    workload: Workload, design: Design, folder: Path | None, team: Team = _ALONE, *, bar: bool = False
) -> StudyResult:
    """Run the study, or what is left of it. Without `folder`, nothing is kept."""
    if folder is None:
        with tempfile.TemporaryDirectory() as scratch:
            return _result(_run(workload, design, Path(scratch), _ALONE, bar))
    if (stored := read_study(folder)) and stored["format_version"] == 1:
        # It keeps the arms and the rows that it began with.
        controls = tuple(arm for arm in design.controls if arm.name == "dropout")
        design = replace(design, controls=controls, same_train_rows=True, in_format_1=True)
        workload = replace(workload, rows=replace(workload.rows, strata=workload.rows.labels))
    try:
        results = _run(workload, design, folder, team, bar, kept=True)
    except KeyboardInterrupt:
        raise Stopped(
            f"Stopped. Every finished trial is kept in {folder}: run the same to carry on."
        ) from None
    if team.rank == 0:
        write_report(folder, results)
    logger.info("\n%s\nReport: %s", result := _result(results), folder / REPORT)
    return result


def usual_folder(workload: Workload, design: Design) -> Path:
    """One under runs/ that is named after all that defines the study."""
    return Path("runs", f"compare-{short_hash(_identity(workload, design))[:6]}")


def _identity(workload: Workload, design: Design) -> dict[str, Any]:
    labels = workload.rows.labels[: len(workload.rows.labels) - workload.rows.pool_size]
    return workload.identity | design.identity | {"label checksum": zlib.crc32(labels.tobytes())}


def _result(results: dict[str, Any]) -> StudyResult:
    return StudyResult(**{f.name: results.get(f.name, results) for f in fields(StudyResult)})


def _run(
    workload: Workload, design: Design, folder: Path, team: Team, bar: bool, *, kept: bool = False
) -> dict[str, Any]:
    splits = make_splits(workload.rows, design.seeds, design.seed, same_train_rows=design.same_train_rows)
    claim(folder, identity := _identity(workload, design), team, workload.upgrade)
    planned, numbers = rehearse(design, splits), itertools.count(1)
    if team.rank == 0:
        logger.info("%s", describe_rows(workload, splits))
        for warning in cautions.before_the_search(workload, design, splits):
            logger.warning("%s", warning)
        logger.info("%s", _cost(workload, planned, count_finished(folder), team))
    if kept:
        logger.info("Trials are kept in %s. If you stop, the same command carries on.", folder)

    def run(trials: Sequence[Trial]) -> list[np.ndarray | None]:
        numbered = [(next(numbers), trial) for trial in trials]
        for number, trial in numbered[team.rank :: team.size]:
            if not (path := trial_file(folder, trial)).exists():
                began = time.perf_counter()
                predictions = workload.predict(trial)
                if predictions is not None and not np.isfinite(predictions).all():
                    predictions = None
                save_trial(path, predictions)
                # A user's loop has run its first trial already, and hands it over at once.
                spent = f" ({_duration(seconds)})" if (seconds := time.perf_counter() - began) >= 1 else ""
                logger.info("Trial %d, %s%s", number, _outcome(workload, trial, predictions), spent)
            progress.update()
        return [load_trial(trial_file(folder, trial)) for trial in trials]

    def foresee(margin: float) -> None:
        logger.info(
            "From the search, expect an interval of about %.2g to either side in %s, so no smaller gain can "
            "show. If whole runs vary much, it can be several times wider. More `seeds` and rows narrow it.",
            margin,
            workload.measures[0].name,
        )

    with tqdm(total=len(planned), unit="trial", leave=False, disable=not bar) as progress:
        findings = conduct(workload, design, splits, run, foresee)
    return results_of(workload, design, splits, findings) | {"settings": identity, "world_size": team.size}


def _cost(workload: Workload, planned: list[Trial], finished: int, team: Team) -> str:
    seconds = sum(map(workload.seconds, planned[finished:])) / team.size
    return (
        f"About {len(planned)} trials{f', of which {finished} are finished' if finished else ''}. "
        f"Expect {_duration(seconds)} on {team.size} process{'es' if team.size > 1 else ''}."
    )


def _outcome(workload: Workload, trial: Trial, predictions: np.ndarray | None) -> str:
    score = workload.score(trial, predictions)
    result = "diverged" if score is None else f"{workload.measure_of(trial).name} {score:.4g}"
    stage = f"short {trial.split.name}" if trial.screening < 1 else trial.split.name
    return f"{stage}, seed {trial.seed}, {trial.candidate}: {result}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
