"""What a release wrote must open in every later one. Each folder here holds the files of one release."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import brownne_hf
from glue_tasks.cli import main

RELEASES = sorted(folder for folder in Path(__file__).parent.glob("*.*.*") if folder.is_dir())
STUDY = shlex.split(
    "compare --model_name_or_path base --train_file reviews.csv --num_train_epochs 4 --learning_rate 0.01 "
    "--mixed_precision no --layers 1 --alpha 0.1 --brownian_n 2 --base relu --seeds 2 --search_dropouts 0 "
    "--output_dir study"
)


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name, autouse=True)
def _in_a_copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))


def column(path, name):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def probabilities(path="run/validation_predictions.csv"):
    return pytest.approx([float(cell) for cell in column(path, "probability_liked")], abs=1e-4)


@torch.no_grad()
def probabilities_of(model):
    texts = column("run/validation_predictions.csv", "text")
    batch = AutoTokenizer.from_pretrained("run")(texts, padding=True, return_tensors="pt")
    return model(**batch).logits.softmax(1)[:, model.config.label2id["liked"]].tolist()


def results(folder):
    return json.loads(Path(folder, "results.json").read_bytes())


@pytest.mark.parametrize("folder", ["run", "merged"])
def test_saved_model_has_its_patch_and_its_predictions(folder):
    model = brownne_hf.from_pretrained(folder)
    assert [(a.layer, a.alpha, a.n, a.base) for a in brownne_hf.status(model)] == [(1, 0.1, 2, "relu")]
    assert probabilities_of(model) == probabilities()


def test_run_predicts_what_it_did():
    flags = "--test_file texts.csv --output_file again.csv --mixed_precision no"
    Path("texts.csv").write_text("\n".join(["text", *column("run/validation_predictions.csv", "text")]))
    assert main(["predict", "run", *flags.split()]) == 0
    assert list(map(float, column("again.csv", "probability_liked"))) == probabilities()


def test_run_exports_also_over_its_earlier_export():
    assert main(["export", "run", "--output_dir", "export", "--overwrite_output_dir"]) == 0
    assert probabilities_of(AutoModelForSequenceClassification.from_pretrained("export")) == probabilities()


def distance_from_the_run(folder):
    """Relative to the weights' size. Another processor rounds otherwise, and Adam's steps magnify that."""
    files = (load_file(Path(name, "adapter_model.safetensors")) for name in (folder, "run"))
    own, stored = (torch.cat([file[key].flatten() for key in sorted(file)]) for file in files)
    return (own - stored).norm() / stored.norm()


def test_stopped_run_ends_with_the_weights_of_the_one_that_never_stopped(capsys):
    assert main(["train", "--resume_from_checkpoint", "stopped", "--use_cpu"]) == 0
    assert "Resuming after step 7." in capsys.readouterr().out
    assert distance_from_the_run("stopped") < 1e-3


def test_settings_repeat_the_run_whatever_todays_defaults():
    assert main(["train", "--config", "run/settings.json", "--output_dir", "again", "--use_cpu"]) == 0
    assert distance_from_the_run("again") < 0.02  # A probe's solver stops near its optimum, not at it.


def test_run_opens_as_an_estimator_and_can_be_saved_anew_or_replaced():
    texts = column("run/validation_predictions.csv", "text")
    folder = brownne_hf.TextClassifier.load("run").save("again")
    model = brownne_hf.TextClassifier.load(folder, mixed_precision="no")
    assert model.predict_proba(texts)[:, 1].tolist() == probabilities()
    assert results(model.save("run", overwrite_output_dir=True))["metrics"] == results("again")["metrics"]


def test_study_reaches_its_verdict_again_from_its_stored_trials(monkeypatch):
    stored = results("study")
    Path("study/results.json").unlink()
    monkeypatch.setattr("brownne_hf.text.comparison.trials.Trials.predict", None)  # No trial can run.
    assert main(STUDY) == 0
    again = results("study")
    assert again["verdict"] == stored["verdict"]
    assert again["interval"] == pytest.approx(stored["interval"])
    assert [t["score"] for t in again["trials"]] == pytest.approx([t["score"] for t in stored["trials"]])
