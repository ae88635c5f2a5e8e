"""What every experiment takes and gives, and how that is written to a folder."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .. import __version__
from ..core.checks import check_whole
from ..text.runs.places import relative
from ..writing import FolderKind, OutputFolder

_FIGURE = "figure.png"
_KIND = FolderKind("an experiment", "results.json", "experiment", 2, (_FIGURE,))


@dataclass(frozen=True, kw_only=True)
class CommonSettings:
    output_dir: Path | None = None
    """Folder for results.json and figure.png; by default runs/COMMAND."""
    overwrite_output_dir: bool = False
    """Write to a folder that is not empty. Only an earlier experiment's two files are replaced."""
    seed: int = 0
    """Seeds every random draw."""

    def __post_init__(self) -> None:
        check_whole("--seed", self.seed, 0, 2**63 - 1)


@dataclass(frozen=True)
class Report:
    results: dict[str, Any]
    figure: Figure
    summary: list[str]


def panels(rows: int, columns: int) -> tuple[Figure, Any]:
    """A figure and its axes as a flat list. It never touches pyplot, so it needs no display."""
    figure = Figure(figsize=(5 * columns, 3.8 * rows), dpi=120, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
    return figure, axes


def stored_settings(settings: CommonSettings) -> dict[str, Any]:
    """With each path as it is from the current folder."""
    return {
        name: relative(str(value), Path.cwd()) if isinstance(value, Path) else value
        for name, value in vars(settings).items()
    }


def output_of(experiment: str, settings: CommonSettings) -> OutputFolder:
    return OutputFolder(settings.output_dir or Path("runs", experiment), _KIND, settings.overwrite_output_dir)


def write_report(output: OutputFolder, experiment: str, settings: CommonSettings, report: Report) -> None:
    with output.writing() as (scratch, record):
        report.figure.savefig(scratch / _FIGURE)
        record |= {
            "experiment": experiment,
            **report.results,
            "settings": stored_settings(settings),
            "versions": {"brownne-hf": __version__, "torch": version("torch")},
        }
