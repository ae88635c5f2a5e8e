"""`brownne compare`: the library's comparison, shared among any processes that a launcher started."""

import sys
from dataclasses import replace
from typing import Any

from brownne_hf.shell import as_flags, command_line
from brownne_hf.study.folder import Team
from brownne_hf.study.report import StudyResult
from brownne_hf.text.comparison.study import compare_on_texts
from brownne_hf.text.data.examples import Data
from brownne_hf.text.recipe import Recipe
from glue_tasks.compare_settings import CompareSettings
from glue_tasks.launch import start_alone
from glue_tasks.source import load_source


def compare(settings: CompareSettings) -> StudyResult:
    team = Team.from_environment()
    bar = team.size == 1 and sys.stderr.isatty()
    return compare_on_texts(settings, load, start_alone(settings), train_command, team, bar=bar)


def load(settings: CompareSettings) -> tuple[Data, Recipe]:
    return load_source(replace(settings, test_file=None), settings.seed)


def train_command(values: dict[str, Any]) -> str:
    return command_line(["brownne", "train", *as_flags({k: v for k, v in values.items() if k != "config"})])
