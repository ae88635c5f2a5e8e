import json
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_results_page_shows_the_kept_scores(capsys):
    runpy.run_path(str(ROOT / "scripts/experiments/print_tables.py"), run_name="__main__")
    tables = capsys.readouterr().out.strip().split("\n\n")
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    assert len(tables) > 1
    assert [table for table in tables if table not in page] == []


def test_the_kept_scores_came_from_todays_commands():
    experiments = runpy.run_path(str(ROOT / "scripts/experiments/reproduce.py"))["EXPERIMENTS"]
    kept = {path.stem: json.loads(path.read_bytes())["command"] for path in (ROOT / "results").glob("*.json")}
    assert {name: command.removesuffix(" FLAGS --seed SEED") for name, command in kept.items()} == {
        name: experiment.command for name, experiment in experiments.items()
    }
