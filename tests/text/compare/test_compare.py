import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import brownne_hf
from brownne_hf.study.arms import Candidate
from brownne_hf.study.design import Trial
from brownne_hf.study.splits import make_splits
from brownne_hf.text.comparison import study
from brownne_hf.text.hardware import choose_hardware
from glue_tasks.cli import main, parse
from glue_tasks.commands.compare import load, train_command

NOISE = Candidate(("1",), 0.3, 2, "relu")
DROPOUT = Candidate(control="dropout", value=0.3)
SMALL = dict(seeds=2, layers=1, alpha=0.1, brownian_n=0, base="keep", search_dropouts=[], search_shares=[])


@pytest.fixture(autouse=True)
def _in_scratch_without_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: Path(path).touch())


def prepare_study(words):
    settings = parse("compare", words)
    return study.prepare_study(settings, load, choose_hardware(settings), train_command)


def forbid_training(monkeypatch):
    monkeypatch.delattr("brownne_hf.text.comparison.trials.fit")


@pytest.mark.parametrize(
    ("family", "candidate"),
    [
        ("roberta", NOISE),
        ("roberta", NOISE.without_noise()),
        ("roberta", Candidate()),
        ("roberta", Candidate(control="shorter", value=0.5)),
        *((family, DROPOUT) for family in ("roberta", "deberta-v2", "modernbert", "llama", "t5")),
    ],
    ids=str,
)
def test_a_trial_predicts_what_its_train_command_does(flags, reviews, command, family, candidate):
    scores = dict(label_column_name="year", do_regression=True, validation_file=reviews, num_train_epochs=1)
    workload, _ = prepare_study(flags(family, seed=1, **scores))
    split = make_splits(workload.rows, 2, 0, same_train_rows=True).confirmation[0]
    other = workload.predict(Trial(NOISE if candidate == DROPOUT else DROPOUT, 7, split, 0.3))
    predictions = workload.predict(Trial(candidate, 7, split))
    assert not np.allclose(predictions, other, rtol=0, atol=1e-2)

    folder = command(*shlex.split(workload.command(candidate))[1:], "--seed", 7)
    with (folder / "validation_predictions.csv").open() as file:
        expected = [float(row["prediction"]) for row in csv.DictReader(file)]
    np.testing.assert_allclose(predictions[:, 0], expected, rtol=0, atol=1e-3)


def test_without_a_validation_file_it_cross_validates_and_a_second_call_trains_nothing(
    flags, capsys, tmp_path, monkeypatch
):
    search = dict(seeds=2, layers=1, search_alphas=[0.01, 0.1], brownian_n=4, search_dropouts=[0, 0.1])
    arguments = ["compare", *flags(num_train_epochs=1, head_start="random", **search)]
    assert main(arguments) == 0
    (path,) = tmp_path.glob("runs/compare-*/results.json")
    results = json.loads(path.read_text())
    assert results["cross_validated"] and results["metric_name"] == "macro_f1"
    assert results["rows"]["search"] + results["rows"]["validation"] == results["rows"]["train"] == 101
    assert results["settings"]["controls"] == {"dropout": [0], "shorter": [0.25, 0.5, 0.75]}
    assert results["settings"]["bases"] == ["keep", "relu"]
    assert results["map"]["metric_name"] == "log_loss" and 0 < results["map"]["baseline"] < 2
    said = capsys.readouterr().out
    assert results["command"] in said and said.index("too few to choose") < said.index("Trial 1,")

    forbid_training(monkeypatch)
    assert main(arguments) == 0
    assert json.loads(path.read_text()) == results


def test_a_study_holds_no_absolute_path_and_resumes_after_its_project_has_moved(
    flags, tiny_model, reviews, tmp_path, monkeypatch, capsys
):
    def compare(project, **changes):
        monkeypatch.chdir(project)
        data = dict.fromkeys(("train_file", "validation_file"), project / "reviews.csv")
        return main(["compare", *flags(model_name_or_path=project / "base", **data, **SMALL | changes)])

    shutil.copytree(tiny_model(), tmp_path / "old/base")
    shutil.copy(reviews, tmp_path / "old")
    assert compare(tmp_path / "old") == 0
    (folder,) = Path("runs").iterdir()
    texts = [(folder / name).read_text() for name in ("study.json", "results.json", "report.md")]
    assert not any(tmp_path.name in text.replace("\\", "") for text in texts)
    assert "--train_file ./reviews.csv" in texts[2] and "shares 101 of its 101 texts" in texts[2]

    monkeypatch.chdir(tmp_path)
    forbid_training(monkeypatch)
    assert compare(project := (tmp_path / "old").rename(tmp_path / "new")) == 0
    assert compare(project, learning_rate=0.02, output_dir=folder) == 1
    assert "learning_rate = 0.01, and now it is 0.02" in capsys.readouterr().err


def test_a_study_of_format_1_keeps_its_settings_arms_and_rows(tmp_path, monkeypatch, command):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "stored/0.1.0", tmp_path / "project"))
    words = shlex.split(
        "compare --train_file reviews.csv --mixed_precision no --layers 1 --alpha 0.1 --brownian_n 2 "
        "--base relu --seeds 2 --search_dropouts 0 --output_dir study"
    )
    stored = json.loads(Path("study/results.json").read_bytes())
    Path("study/trials/fold-2-seed43-f4429d29ade4.npz").unlink()
    again = command(*words).results
    assert list(again["arms"]) == list(stored["arms"])
    assert [t["score"] for t in again["trials"]] == pytest.approx([t["score"] for t in stored["trials"]])
    assert "--pooling model --head_start random" in again["command"]
    for flag, value in {"pooling": "mean", "num_train_epochs": 5, "search_dropouts": 0.3}.items():
        with pytest.raises(ValueError, match="holds a study with"):
            command(*words, f"--{flag}", value)


def test_the_estimator_compares_multi_label_data_as_the_command_does(
    flags, reviews, tiny_model, command, tmp_path
):
    frame = pd.read_csv(reviews)
    frame["label"] = [[word for word in ("film", "good", "plot") if word in text] for text in frame["text"]]
    for name in ("train", "validation"):
        frame.to_json(f"{name}.jsonl", orient="records", lines=True)
    files = dict(train_file="train.jsonl", validation_file="validation.jsonl", output_dir="study")
    expected = command("compare", *flags(**files, **SMALL)).results
    (first,) = [t for t in expected["trials"] if (t["split"], t["description"]) == ("draw-1", "unpatched")]
    truth = [[word in labels for word in ("film", "good", "plot")] for labels in frame["label"]]
    scores = [
        f1_score(truth, np.load(path)["predictions"] > 0, average="micro")
        for path in Path("study/trials").glob("draw-1-*")
    ]
    assert first["metric_name"] == "micro_f1" and pytest.approx(first["score"]) in scores

    before = set(tmp_path.rglob("*"))
    keywords = dict(
        model_name_or_path=tiny_model(), num_train_epochs=2, learning_rate=0.01, mixed_precision="no"
    )
    model = brownne_hf.TextClassifier(layers="none", **keywords)
    result = model.compare(frame["text"], frame["label"], validation=(frame["text"], frame["label"]), **SMALL)
    assert result.results["trials"] == expected["trials"]
    assert eval(result.command).learning_rate == 0.01
    assert set(tmp_path.rglob("*")) == before


def test_a_runs_settings_leave_its_patch_to_the_search(flags, command):
    folder = command("train", *flags(layers=0, alpha=0.5, brownian_n=3, base="relu", train_on_all=True))
    workload, design = prepare_study(["--config", str(folder / "settings.json"), "--search_n", "1"])
    assert (len(design.layers), len(design.alphas), design.ns, len(design.bases)) == (3, 4, (1,), 2)
    assert workload.identity["learning_rate"] == 0.01
    Path("mine.json").write_text('{"alpha": 0.2}')
    assert prepare_study([*flags(), "--config", "mine.json"])[1].alphas == (0.2,)


def test_with_a_sample_of_the_rows_the_held_out_ones_stay_so_and_the_rest_are_the_pool(flags):
    rows = prepare_study(flags(max_train_samples=40))[0].rows
    assert (len(rows.training), len(rows.validation), len(rows.pool)) == (40, 20, 81)


@pytest.mark.parametrize(
    ("family", "layers", "bases"),
    [
        ("roberta", (("0",), ("1", "2"), ("all",)), ("keep", "relu")),
        ("albert", (("all",),), ("keep", "relu")),
        ("t5", (("0",), ("1",), ("all",)), ("keep",)),
    ],
)
def test_the_default_search_suits_the_model(flags, family, layers, bases):
    _, design = prepare_study(flags(family))
    assert (design.layers, design.bases) == (layers, bases)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": 1}, "--seeds 1"),
        ({"search_layers": "7;10"}, "--search_layers '7;10'"),
        ({"search_layers": "0,7"}, "has 3 layers"),
        ({"search_alphas": [0.1, 0.1]}, "distinct"),
        ({"search_dropouts": 1}, "--search_dropouts 1.0: each must be"),
        ({"alpha": 0.1, "search_alphas": 0.2}, "--search_alphas cannot be used with --alpha"),
        ({"layers": "none"}, "no noise to compare"),
        ({"train_on_all": True}, "no rows to score"),
    ],
)
def test_bad_flags_are_refused_before_any_trial(flags, capsys, tmp_path, changes, message):
    assert main(["compare", *flags(**changes)]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()
