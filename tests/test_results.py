import json
import re
import runpy
import statistics
from pathlib import Path

import brownne_hf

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


def test_the_few_rows_page_and_the_readme_show_the_kept_scores():
    script = runpy.run_path(str(ROOT / "scripts/benchmarks/few_rows.py"))
    kept = json.loads((ROOT / "results/benchmarks/few_rows.json").read_bytes())
    page, readme = ((ROOT / name).read_text(encoding="utf-8") for name in ("docs/few_rows.md", "README.md"))
    assert script["table"](kept) in page
    single = [name for name, cell in script["CELLS"].items() if cell.sampling == "per_class"]
    for contender in ("tfidf", "probe", "ours"):
        scores = [
            run["score"]
            for key, run in kept.items()
            if key.split("/")[0] in single and key.endswith(contender)
        ]
        assert f"{statistics.mean(scores):.1f}" in page
        assert f"{statistics.mean(scores):.1f}" in readme


def test_the_readme_quotes_the_kept_gains():
    script = runpy.run_path(str(ROOT / "scripts/experiments/print_tables.py"))
    read, gain = script["read"], script["gain"]
    readme = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    quoted = [
        gain(read("lm-clinc-128")["brownian_minus"]["loss"]["baseline"], 1, 3),
        gain(read("lm-e2e-64")["brownian_minus"]["loss"]["baseline"], 1, 3),
        gain(read("standard-10")["brownian_minus"]["top1"]["baseline"]),
        gain(read("cola")["metrics"]["matthews_correlation"]["brownian"]),
        *(row[-1] for row in list(script["recipe_rows"]())[1:]),
    ]
    assert [figures for figures in quoted if figures.strip("*") not in readme] == []


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in brownne_hf.__all__ if not re.search(rf"`{name}[`(]", page)] == []
