import csv
import json
import shlex

import numpy as np
import pytest

from brownne_hf.study import Setting, Trial
from brownne_hf.study.splits import divide
from brownne_hf.text.training.command import train
from glue_tasks.cli import main, parse
from glue_tasks.compare.command import prepare_study

NOISE = Setting(("1",), 0.3, 2, "relu")
DROPOUT = Setting(dropout=0.3)


@pytest.fixture(autouse=True)
def _in_scratch_without_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    monkeypatch.setattr("brownne_hf.text.training.figures.learning_curve", lambda *_: None)


@pytest.mark.parametrize(
    ("family", "setting"),
    [
        ("roberta", NOISE),
        ("roberta", NOISE.without_noise()),
        ("roberta", Setting()),
        *((family, DROPOUT) for family in ("roberta", "deberta-v2", "modernbert", "llama", "t5")),
    ],
    ids=str,
)
def test_a_trial_predicts_what_its_train_command_does(flags, reviews, family, setting):
    scores = {
        "label_column_name": "year",
        "do_regression": True,
        "validation_file": reviews,
        "num_train_epochs": 1,
    }
    workload, _ = prepare_study(parse("compare", flags(family, seed=1, **scores)))
    split = divide(workload.rows, 2, 0).confirmation[0]
    other = workload.predict(Trial(NOISE if setting == DROPOUT else DROPOUT, 7, split, share=0.3))
    predictions = workload.predict(Trial(setting, 7, split))
    assert not np.allclose(predictions, other, rtol=0, atol=1e-2)

    run = train(parse("train", [*shlex.split(workload.command(setting))[2:], "--seed", "7"]))
    with (run.folder / "validation_predictions.csv").open() as file:
        expected = [float(row["prediction"]) for row in csv.DictReader(file)]
    np.testing.assert_allclose(predictions[:, 0], expected, rtol=0, atol=1e-3)


def test_without_a_validation_file_it_cross_validates_and_a_second_call_trains_nothing(
    flags, capsys, tmp_path
):
    search = {
        "seeds": 2,
        "layers": 1,
        "search_alphas": [0.01, 0.1],
        "brownian_n": 4,
        "search_dropouts": [0, 0.1],
    }
    arguments = ["compare", *flags(num_train_epochs=1, **search)]
    assert main(arguments) == 0
    (path,) = tmp_path.glob("runs/compare-*/results.json")
    results = json.loads(path.read_text())
    assert results["cross_validated"] and results["metric_name"] == "macro_f1"
    assert results["rows"]["search"] + results["rows"]["validation"] == results["rows"]["train"] == 101
    assert results["settings"]["dropouts"] == [0] and results["settings"]["bases"] == ["keep", "relu"]
    assert results["map"]["metric_name"] == "log_loss" and 0 < results["map"]["baseline"] < 2
    assert results["command"] in capsys.readouterr().out

    assert main(arguments) == 0
    assert "Trial 1," not in capsys.readouterr().out
    assert json.loads(path.read_text()) == results


def test_rows_held_out_on_request_stay_the_validation_rows(flags):
    workload, _ = prepare_study(parse("compare", flags(max_train_samples=40)))
    assert (len(workload.rows.training), len(workload.rows.validation)) == (40, 20)


@pytest.mark.parametrize(
    ("family", "layers", "bases"),
    [
        ("roberta", (("0",), ("1", "2"), ("all",)), ("keep", "relu")),
        ("albert", (("all",),), ("keep", "relu")),
        ("t5", (("0",), ("1",), ("all",)), ("keep",)),
    ],
)
def test_the_default_search_suits_the_model(flags, family, layers, bases):
    _, plan = prepare_study(parse("compare", flags(family)))
    assert (plan.layers, plan.bases) == (layers, bases)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": 1}, "--seeds=1"),
        ({"search_layers": "7;10"}, "--search_layers 7;10"),
        ({"search_layers": "0,7"}, "has 3 layers"),
        ({"search_alphas": [0.1, 0.1]}, "distinct"),
        ({"search_dropouts": 0.1}, "besides the baseline's"),
        ({"alpha": 0.1, "search_alphas": 0.2}, "--alpha fixes"),
        ({"layers": "none"}, "no noise to compare"),
        ({"train_on_all": True}, "no rows to score"),
    ],
)
def test_bad_flags_are_refused_before_any_trial(flags, capsys, tmp_path, changes, message):
    assert main(["compare", *flags(**changes)]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()
