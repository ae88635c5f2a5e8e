"""What every experiment takes and gives, and how that is written to a folder."""

import dataclasses
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ..core.checks import check_whole
from ..writing import write_record

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class CommonSettings:
    output_dir: Path | None = None
    """Folder for results.json and figure.png; by default runs/COMMAND."""
    overwrite_output_dir: bool = False
    """Replace those two files in a folder that is not empty."""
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


def claim_folder(folder: Path, *, overwrite: bool) -> None:
    """Create `folder`, or fail before any work is done."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file: --output_dir must name a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    if not overwrite and any(folder.iterdir()):
        raise ValueError(
            f"{folder} is not empty. Choose another --output_dir, or pass --overwrite_output_dir."
        )


def write_report(folder: Path, experiment: str, settings: CommonSettings, report: Report) -> None:
    record = {
        "experiment": experiment,
        **report.results,
        "settings": dataclasses.asdict(settings),
        "versions": {name: version(name) for name in ("brownne-hf", "torch")},
    }
    write_record(folder / "results.json", FORMAT_VERSION, record)
    report.figure.savefig(folder / "figure.png")
