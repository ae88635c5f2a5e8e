"""A study's findings as the record that results.json holds, with the verdict in plain words."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from .design import Metric, Plan, Setting, Workload
from .procedure import Findings
from .search import grid_of, screening_trial
from .splits import Splits
from .statistics import Comparison

ARM_NAMES = {
    "baseline": "the baseline",
    "no_noise": "the ReLU swap alone",
    "dropout": "tuned dropout",
    "brownian": "Brownian noise",
}
_CONTROLS = ("baseline", "no_noise", "dropout")

_VERDICTS = {
    "helps": "Brownian noise helps.",
    "hurts": "Brownian noise hurts, even at the best setting found.",
    "inconclusive": "Inconclusive: this study cannot tell the effect of Brownian noise from chance.",
}
_AGAINST = {"helps": "is better than", "hurts": "is worse than", "inconclusive": "cannot be told from"}


def results_of(workload: Workload, plan: Plan, splits: Splits, findings: Findings) -> dict[str, Any]:
    metric, recommended = findings.deciding, findings.recommended
    scores = {trial: workload.score(trial, guess) for trial, guess in findings.trials.items()}
    baseline, *grid = (screening_trial(plan, splits.search, s) for s in (Setting(), *grid_of(plan)))
    return {
        "title": workload.title,
        **_metric(metric),
        **asdict(findings.compare("brownian")),
        "recommended": recommended,
        "command": workload.command(findings.arms[recommended]),
        "summary": _summary(findings),
        **_tables(findings, metric),
        "other_metrics": {other.name: _tables(findings, other) for other in workload.metrics[1:]},
        "seeds": [plan.confirmation_seed(index) for index in range(plan.seeds)],
        "cross_validated": splits.cross_validated,
        "rows": {
            "train": len(workload.rows.training),
            "search": len(splits.search.scored),
            "validation": splits.confirmation_rows,
        },
        "method": describe_rows(splits),
        "map": {
            **_metric(workload.metric_of(baseline)),
            "baseline": scores[baseline],
            "scores": [scores[trial] for trial in grid],
        },
        "trials": [
            {"split": trial.split.name, "seed": trial.seed, "share": trial.share}
            | _setting(trial.setting)
            | {"metric_name": workload.metric_of(trial).name, "score": score}
            for trial, score in scores.items()
        ],
        "versions": {name: version(name) for name in ("brownne-hf", "torch")},
    }


def describe_rows(splits: Splits) -> str:
    seeds, rows = len(splits.confirmation), splits.confirmation_rows
    confirmation = (
        f"the other {rows:,} by cross-validation, in {seeds} folds with a fresh seed each"
        if splits.cross_validated
        else f"{rows:,} validation rows, with {seeds} fresh seeds"
    )
    return (
        f"The search scores {len(splits.search.scored):,} rows held out from the training rows. "
        f"The confirmation scores {confirmation}."
    )


def describe_comparison(difference: float, interval: tuple[float, float]) -> str:
    return f"{difference:+.3g} (95% interval {interval[0]:+.3g} to {interval[1]:+.3g})"


def _metric(metric: Metric) -> dict[str, Any]:
    return {"metric_name": metric.name, "lower_is_better": metric.lower_is_better}


def _setting(setting: Setting) -> dict[str, Any]:
    return {"setting": asdict(setting), "description": str(setting)}


def _tables(findings: Findings, metric: Metric) -> dict[str, Any]:
    """Each arm against the baseline, and the Brownian arm against each control."""
    arms = {
        arm: {
            **_setting(setting),
            "score": float(findings.by_seed(arm, metric).mean()),
            "by_seed": findings.by_seed(arm, metric).tolist(),
            "diverged": findings.diverged(arm),
            **asdict(findings.compare(arm, "baseline", metric)),
        }
        for arm, setting in findings.arms.items()
    }
    controls = {control: asdict(findings.compare("brownian", control, metric)) for control in _CONTROLS}
    return {"arms": arms, "controls": controls}


def _summary(findings: Findings) -> list[str]:
    def in_figures(comparison: Comparison) -> str:
        return describe_comparison(comparison.difference, comparison.interval)

    arms, main, recommended = findings.arms, findings.compare("brownian"), findings.recommended
    lines = [
        _VERDICTS[main.verdict],
        f"With {arms['brownian']}, {findings.deciding.name} is {findings.by_seed('brownian').mean():.4g} "
        f"against the baseline's {findings.by_seed('baseline').mean():.4g}: {in_figures(main)}.",
    ]
    if main.interval == (0, 0):
        lines.append("The two never scored differently. Check that the models learn at all.")
    for control in _CONTROLS[1:]:
        if arms[control] == arms["baseline"]:
            lines.append(
                "That setting swaps no activation, so only the noise sets it apart from the baseline."
            )
        else:
            comparison = findings.compare("brownian", control)
            lines.append(
                f"It {_AGAINST[comparison.verdict]} {ARM_NAMES[control]} ({arms[control]}): "
                f"{in_figures(comparison)}."
            )
    lines += [
        f"With {ARM_NAMES[arm]}, {count} of the runs diverged; each counts as always answering zero."
        for arm in arms
        if (count := findings.diverged(arm))
    ]
    if recommended == "baseline":
        return [*lines, "Nothing clearly beats the baseline, so train that:"]
    gain = in_figures(findings.compare(recommended))
    return [*lines, f"Train with {ARM_NAMES[recommended]}, which beats the baseline by {gain}:"]


def distinct_arms(results: dict[str, Any]) -> dict[str, Any]:
    """The arms, without the swap where nothing was swapped."""
    return {arm: own for arm, own in results["arms"].items() if arm != "no_noise" or own["setting"]["layers"]}
