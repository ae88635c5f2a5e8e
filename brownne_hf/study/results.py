"""A study's findings as the record that results.json holds, with the verdict in plain words."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from .. import __version__
from . import cautions
from .arms import BASELINE, Candidate, title_of
from .design import Design, Measure, Workload
from .procedure import Findings
from .search import grid_of, screening_trial
from .splits import Splits
from .statistics import Contrast

_VERDICTS = {
    "helps": "Brownian noise helps.",
    "hurts": "Brownian noise hurts, even at the best setting found.",
    "inconclusive": "Inconclusive: this study cannot tell the effect of Brownian noise from chance.",
}
_AGAINST = {"helps": "is better than", "hurts": "is worse than", "inconclusive": "cannot be told from"}


def results_of(workload: Workload, design: Design, splits: Splits, findings: Findings) -> dict[str, Any]:
    measure, recommended = findings.deciding, findings.recommended
    scores = {trial: workload.score(trial, guess) for trial, guess in findings.trials.items()}
    baseline, *grid = (screening_trial(design, splits.search, c) for c in (BASELINE, *grid_of(design)))
    return {
        "title": workload.title,
        **_measure(measure),
        **asdict(findings.contrast("brownian")),
        "foreseen_margin": findings.foreseen_margin,
        "recommended": recommended,
        "command": workload.command(findings.arms[recommended]),
        "summary": _summary(findings),
        "warnings": cautions.before_the_search(workload, design, splits)
        + cautions.after_the_confirmation(workload, splits, findings),
        "notes": list(workload.notes),
        **_tables(findings, measure),
        "other_metrics": {other.name: _tables(findings, other) for other in workload.measures[1:]},
        "seeds": [design.confirmation_seed(index) for index in range(design.seeds)],
        "cross_validated": splits.cross_validated,
        "rows": {
            "train": len(workload.rows.training),
            "search": len(splits.search.scored),
            "validation": splits.confirmation_rows,
        },
        "method": describe_rows(workload, splits),
        "map": {
            **_measure(workload.measure_of(baseline)),
            "baseline": scores[baseline],
            "scores": [scores[trial] for trial in grid],
        },
        "trials": [
            {"split": trial.split.name, "seed": trial.seed, "share": trial.share}
            | _candidate(trial.candidate)
            | {"metric_name": workload.measure_of(trial).name, "score": score}
            for trial, score in scores.items()
        ],
        "versions": {"brownne-hf": __version__, "torch": version("torch")},
    }


def describe_rows(workload: Workload, splits: Splits) -> str:
    seeds, rows, first = len(splits.confirmation), splits.confirmation_rows, splits.confirmation[0]
    if splits.cross_validated:
        confirmation = f"the other {rows:,} by cross-validation, in {seeds} folds with a fresh seed each"
    else:
        drawn = f"their own {len(first.train):,} of {len(workload.rows.pool):,} rows"
        train = drawn if len(set(splits.confirmation)) > 1 else "the same rows"
        confirmation = f"{rows:,} validation rows, with {seeds} fresh seeds that each train on {train}"
    return (
        f"The search scores {len(splits.search.scored):,} rows held out from the training rows. "
        f"The confirmation scores {confirmation}."
    )


def in_figures(difference: float, interval: tuple[float, float]) -> str:
    return f"{difference:+.3g} (95% interval {interval[0]:+.3g} to {interval[1]:+.3g})"


def distinct_arms(results: dict[str, Any]) -> dict[str, Any]:
    """The arms, without the swap where nothing was swapped."""
    return {arm: own for arm, own in results["arms"].items() if arm != "no_noise" or own["setting"]["layers"]}


def _measure(measure: Measure) -> dict[str, Any]:
    return {"metric_name": measure.name, "lower_is_better": measure.lower_is_better}


def _candidate(candidate: Candidate) -> dict[str, Any]:
    return {"setting": candidate.record, "description": str(candidate)}


def _tables(findings: Findings, measure: Measure) -> dict[str, Any]:
    """Each arm against the baseline, and the Brownian arm against each other."""
    arms = {
        arm: {
            **_candidate(candidate),
            "score": float(findings.by_seed(arm, measure).mean()),
            "by_seed": findings.by_seed(arm, measure).tolist(),
            "diverged": findings.diverged(arm),
            **asdict(findings.contrast(arm, "baseline", measure)),
        }
        for arm, candidate in findings.arms.items()
    }
    controls = {arm: asdict(findings.contrast("brownian", arm, measure)) for arm in arms if arm != "brownian"}
    return {"arms": arms, "controls": controls}


def _summary(findings: Findings) -> list[str]:
    def figures(contrast: Contrast) -> str:
        return in_figures(contrast.difference, contrast.interval)

    arms, main, recommended = findings.arms, findings.contrast("brownian"), findings.recommended
    lines = [
        _VERDICTS[main.verdict],
        f"With {arms['brownian']}, {findings.deciding.name} is {findings.by_seed('brownian').mean():.4g} "
        f"against the baseline's {findings.by_seed('baseline').mean():.4g}: {figures(main)}.",
    ]
    if main.interval == (0, 0):
        lines.append("The two never scored differently. Check that the models learn at all.")
    for arm, candidate in arms.items():
        if arm != "brownian" and candidate != BASELINE:
            against = findings.contrast("brownian", arm)
            lines.append(f"It {_AGAINST[against.verdict]} {title_of(arm)} ({candidate}): {figures(against)}.")
    lines += [
        f"With {title_of(arm)}, {count} of the runs diverged; each counts as a model that learned nothing."
        for arm in arms
        if (count := findings.diverged(arm))
    ]
    if recommended == "baseline":
        return [*lines, "Nothing clearly beats the baseline, so train that:"]
    gain = figures(findings.contrast(recommended))
    return [
        *lines,
        f"Train with {title_of(recommended)}, which beats the baseline. The difference is {gain}:",
    ]
