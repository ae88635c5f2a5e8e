"""Writes a study's results as results.json, and as report.md with its figures."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..writing import plain, table, write_record
from .figures import draw_map, draw_seeds
from .folder import FORMAT_VERSION, MAP, REPORT, RESULTS, SEEDS
from .results import ARM_NAMES, describe_comparison, distinct_arms


def write_report(folder: Path, results: dict[str, Any]) -> None:
    """results.json is written last, so a folder that has it holds a whole study."""
    draw_map(results).savefig(folder / MAP)
    draw_seeds(results).savefig(folder / SEEDS)
    (folder / REPORT).write_text("\n\n".join(_paragraphs(results)) + "\n", encoding="utf-8")
    write_record(folder / RESULTS, FORMAT_VERSION, results)


def _paragraphs(results: dict[str, Any]) -> Iterator[str]:
    verdict, *details, advice = results["summary"]
    yield f"# Does Brownian noise help {plain(results['title'])}?"
    yield f"**{verdict}** {' '.join(details)}"
    yield advice
    # Indented, since a path could hold the backticks that end a fence.
    yield textwrap.indent(results["command"], "    ")

    yield "## Confirmation"
    yield (
        f"{results['method']} Under each seed, all arms have the same rows, initial weights and batch order. "
        "The intervals allow for both the seeds and the finite number of rows."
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
    def cell(comparison: dict[str, Any]) -> str:
        figures = describe_comparison(comparison["difference"], comparison["interval"])
        return f"{figures}, {comparison['verdict']}"

    rows = [
        (
            ARM_NAMES[arm],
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
