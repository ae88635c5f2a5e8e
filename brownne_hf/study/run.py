"""Runs a study in a folder: the forecast, the trials that are not there yet, and the report."""

import itertools
import math
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from .design import Plan, Trial, Workload
from .folder import REPORT, Team, claim, count_finished, fingerprint, load_trial, save_trial, trial_file
from .procedure import conduct, rehearse
from .report import write_report
from .results import describe_rows, results_of
from .splits import Splits, divide
from .statistics import detectable_gain


def run_study(
    workload: Workload, plan: Plan, folder: Path | None, team: Team, say: Callable[[str], None]
) -> dict[str, Any]:
    """Run the study, or what is left of it, and return what results.json holds. `say` hears of progress.

    Without `folder`, the study gets one under runs/ that is named after all that defines it.
    """
    splits = divide(workload.rows, plan.seeds, plan.seed)
    identity = (
        workload.identity | asdict(plan) | {"label checksum": zlib.crc32(workload.rows.labels.tobytes())}
    )
    folder = folder or Path("runs", f"compare-{fingerprint(identity)[:6]}")
    claim(folder, identity, team)
    if team.rank == 0:
        say(_forecast(workload, plan, splits, count_finished(folder), team))
        say(f"Trials are kept in {folder}. If you stop, the same command carries on.")
    numbers = itertools.count(1)

    def run(trials: Sequence[Trial]) -> list[np.ndarray | None]:
        numbered = [(next(numbers), trial) for trial in trials]
        for number, trial in numbered[team.rank :: team.size]:
            if not (path := trial_file(folder, trial)).exists():
                began = time.perf_counter()
                predictions = workload.predict(trial)
                if predictions is not None and not np.isfinite(predictions).all():
                    predictions = None
                save_trial(path, predictions)
                spent = _duration(time.perf_counter() - began)
                say(f"Trial {number}, {_outcome(workload, trial, predictions)} ({spent})")
        return [load_trial(trial_file(folder, trial)) for trial in trials]

    findings = conduct(workload, plan, splits, run)
    results = results_of(workload, plan, splits, findings)
    results |= {"settings": identity, "world_size": team.size}
    if team.rank == 0:
        write_report(folder, results)
        summary = "\n".join(results["summary"])
        say(f"\n{summary}\n  {results['command']}\nReport: {folder / REPORT}")
    return results


def _forecast(workload: Workload, plan: Plan, splits: Splits, finished: int, team: Team) -> str:
    rounds, metric = rehearse(plan, splits), workload.metrics[0]
    seconds, before = 0.0, 0
    for trials in rounds:
        if left := trials[max(0, finished - before) :]:
            seconds += math.ceil(len(left) / team.size) * workload.seconds(left[0])
        before += len(trials)
    return (
        f"{describe_rows(splits)}\n"
        f"About {before} trials{f', of which {finished} are finished' if finished else ''}. "
        f"Expect {_duration(seconds)} on {team.size} process{'es' if team.size > 1 else ''}.\n"
        f"The study can detect a gain of roughly {detectable_gain(metric, splits):.2g} in {metric.name}; "
        "a smaller one will probably be inconclusive. More --seeds and more rows lower that."
    )


def _outcome(workload: Workload, trial: Trial, predictions: np.ndarray | None) -> str:
    score = workload.score(trial, predictions)
    result = "diverged" if score is None else f"{workload.metric_of(trial).name} {score:.4g}"
    stage = f"short {trial.split.name}" if trial.share < 1 else trial.split.name
    return f"{stage}, seed {trial.seed}, {trial.setting}: {result}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
