"""A study's results for people: as an object, and as report.md with its figures."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..markdown import plain, table
from .arms import title_of
from .figures import draw_map, draw_seeds
from .folder import MAP, REPORT, SEEDS, report_output
from .results import distinct_arms, in_figures
from .statistics import Verdict


@dataclass(frozen=True, repr=False)
class StudyResult:
    """What a study found. It prints as its summary, and a notebook adds the table of arms."""

    verdict: Verdict
    difference: float
    """Brownian minus baseline."""
    interval: tuple[float, float]
    recommended: str
    """The name of the arm to train."""
    command: str
    """How to train it."""
    warnings: list[str]
    results: dict[str, Any]
    """All of results.json."""

    def __repr__(self) -> str:
        *findings, advice = self.results["summary"]
        return "\n".join([*findings, *self.warnings, advice, textwrap.indent(self.command, "  ")])

    def _repr_markdown_(self) -> str:
        return "\n\n".join([*_verdict(self.results), _arms_table(self.results["metric_name"], self.results)])


def write_report(folder: Path, results: dict[str, Any]) -> None:
    with report_output(folder).writing() as (scratch, record):
        draw_map(results).savefig(scratch / MAP)
        draw_seeds(results).savefig(scratch / SEEDS)
        (scratch / REPORT).write_text("\n\n".join(_paragraphs(results)) + "\n", encoding="utf-8")
        record |= results


def _verdict(results: dict[str, Any]) -> Iterator[str]:
    verdict, *details, advice = results["summary"]
    yield f"**{verdict}** {' '.join(details)}"
    yield from (f"**Warning.** {warning}" for warning in results["warnings"])
    yield advice
    # Indented, since a path could hold the backticks that end a fence.
    yield textwrap.indent(results["command"], "    ")


def _paragraphs(results: dict[str, Any]) -> Iterator[str]:
    yield f"# Does Brownian noise help {plain(results['title'])}?"
    yield from _verdict(results)
    if results["notes"]:
        yield "## Notes"
        yield "\n".join(f"- {plain(note)}" for note in results["notes"])

    yield "## Confirmation"
    yield (
        f"{results['method']} Under each seed, all arms have the same rows, initial weights and batch order. "
        "The intervals allow for both the seeds and the finite number of scored rows."
    )
    yield f"![The paired seeds]({SEEDS})"
    for name, tables in {results["metric_name"]: results, **results["other_metrics"]}.items():
        yield _arms_table(name, tables)

    yield "## Search"
    yield (
        "These scores chose the settings above, so the best of them are optimistic, and they are no "
        "evidence of a gain."
    )
    yield f"![Layers by alpha]({MAP})"
    rows = [
        (t["description"], f"{t['share']:.0%}", str(t["seed"]), t["metric_name"], _score(t["score"]))
        for t in results["trials"]
        if t["split"] == "search"
    ]
    yield table(("setting", "share of the steps", "seed", "metric", "score"), rows)


def _arms_table(name: str, tables: dict[str, Any]) -> str:
    def cell(contrast: dict[str, Any]) -> str:
        return f"{in_figures(contrast['difference'], contrast['interval'])}, {contrast['verdict']}"

    rows = [
        (
            title_of(arm),
            own["description"],
            _score(own["score"]),
            "" if arm == "baseline" else cell(own),
            "" if arm == "brownian" else cell(tables["controls"][arm]),
        )
        for arm, own in distinct_arms(tables).items()
    ]
    return table(("arm", "setting", name, "this arm minus the baseline", "Brownian minus this arm"), rows)


def _score(score: float | None) -> str:
    return "diverged" if score is None else f"{score:.4g}"
