import csv
import json
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import brownne_hf
from brownne_hf.errors import UserError
from brownne_hf.text.runs import export as module

TEXTS = ["the film was really quite good", "bad", "a very poor plot and story"]

STOCK_PIPELINE = """
import json, sys
sys.modules.update(brownne_hf=None, glue_tasks=None, peft=None)  # Importing any of them now fails.
from transformers import pipeline
jobs = json.load(sys.stdin).items()
print(json.dumps([pipeline("text-classification", name)(texts, truncation=True) for name, texts in jobs]))
"""


@pytest.fixture
def export(command):
    return lambda run, folder="model", *flags: command("export", run.folder, "--output_dir", folder, *flags)


@torch.no_grad()
def logits(model, folder):
    return model(**AutoTokenizer.from_pretrained(folder)(TEXTS, padding=True, return_tensors="pt")).logits


def test_a_pipeline_that_cannot_import_us_gives_the_runs_labels_and_scores(export, trained):
    runs = {
        "classes": trained(base="relu", max_length=6),
        "scores": trained(base="relu", max_length=6, label_column_name="year", do_regression=True),
    }
    saved = {}
    for name, run in runs.items():
        export(run, name)
        with (run.folder / "validation_predictions.csv").open(newline="") as file:
            saved[name] = list(csv.DictReader(file))
    jobs = json.dumps({name: [row["text"] for row in rows] for name, rows in saved.items()})
    done = subprocess.run([sys.executable, "-c", STOCK_PIPELINE], input=jobs, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    classes, scores = json.loads(done.stdout)
    for answer, row in zip(classes, saved["classes"], strict=True):
        assert answer["label"] == row["prediction"]
        assert answer["score"] == pytest.approx(float(row[f"probability_{row['prediction']}"]), abs=1e-3)
    expected = [float(row["prediction"]) for row in saved["scores"]]
    assert [answer["score"] for answer in scores] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("family", "extra"),
    [
        ("modernbert", {"base": "relu"}),  # one matrix holds the gate and the up projection
        ("gpt2", {"base": "relu"}),
        ("llama", {"base": "relu"}),
        ("deberta-v2", {"base": "relu"}),
        ("t5", {"base": "relu"}),
        ("bert", {"base": "keep", "train_on_all": True}),
        ("distilbert", {"layers": "none"}),
    ],
)
def test_stock_transformers_computes_the_patched_models_logits(export, trained, family, extra):
    run = trained(family, num_train_epochs=1, **extra)
    export(run)
    stock = AutoModelForSequenceClassification.from_pretrained("model")
    assert stock.dtype == torch.float32
    assert len({path.stat().st_mode for path in Path("model").iterdir()}) == 1
    assert "brownne" not in Path("model/config.json").read_text()
    expected = logits(brownne_hf.from_pretrained(run.folder), run.folder)
    torch.testing.assert_close(logits(stock, "model"), expected, atol=1e-3, rtol=0)


def test_an_export_that_lost_its_patch_is_refused_and_leaves_nothing(export, trained, monkeypatch, tmp_path):
    run = trained(base="relu", layers="all")
    monkeypatch.setattr(module, "fold_patch", lambda model, *_: brownne_hf.unpatch(model))
    with pytest.raises(UserError, match="Nothing was exported"):
        export(run)
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_the_scale_falls_to_fit_fp16(export, trained, monkeypatch):
    run = trained(base="relu")
    usual = export(run, "usual")
    monkeypatch.setattr(module, "_FP16_ROOM", usual.peak / 3)
    assert (usual.scale, export(run, "lower").scale) == (256, 64)


@pytest.mark.parametrize(("extra", "fits"), [((), True), (("--scale", "1048576"), False)])
def test_the_card_warns_of_fp16_just_where_it_overflows(export, trained, extra, fits):
    export(trained(base="relu"), "model", *extra)
    half = AutoModelForSequenceClassification.from_pretrained("model", dtype=torch.float16)
    assert logits(half, "model").isfinite().all() == fits
    assert ("Do not load" not in Path("model/README.md").read_text()) == fits


def test_only_an_earlier_export_is_overwritten_and_only_when_asked(export, trained):
    run = trained()
    Path("model").mkdir()
    export(run)
    Path("model/notes.txt").write_text("mine")
    with pytest.raises(UserError, match="add `overwrite_output_dir`"):
        export(run)
    with pytest.raises(UserError, match="this work starts from"):
        export(run, str(run.folder), "--overwrite_output_dir")
    export(trained(label_column_name="year"), "model", "--overwrite_output_dir")
    assert AutoModelForSequenceClassification.from_pretrained("model").config.num_labels == 6
    assert Path("model/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("base", ["relu", "keep"])
def test_the_card_names_the_base_the_labels_and_the_scores_and_warns_of_int8_if_folded(export, trained, base):
    export(run := trained(base=base))
    card = Path("model/README.md").read_text()
    scores = run.results["splits"]["validation"]
    assert Path(run.settings["model_name_or_path"]).name in card
    assert "disliked, liked" in card
    assert all(f"{scores[key]['macro_f1']:.4f}" in card for key in ("metrics", "probe", "baseline"))
    assert ("int8" in card) == (base == "relu")


def test_the_upload_is_private_and_takes_the_export_alone(export, trained, monkeypatch):
    calls = {}

    def create_repo(_, name, **keywords):
        calls["private"] = keywords["private"]
        return huggingface_hub.RepoUrl(f"https://huggingface.co/someone/{name}")

    def upload_folder(_, *, repo_id, folder_path, allow_patterns):
        names = [path.name for path in Path(folder_path).iterdir()]
        calls[repo_id] = set(huggingface_hub.utils.filter_repo_objects(names, allow_patterns=allow_patterns))

    monkeypatch.setattr(huggingface_hub.HfApi, "create_repo", create_repo)
    monkeypatch.setattr(huggingface_hub.HfApi, "upload_folder", upload_folder)
    Path("model").mkdir()
    Path("model/secrets.csv").write_text("mine")
    export(trained(), "model", "--overwrite_output_dir", "--push_to_hub", "--hub_model_id", "router")
    exported = {path.name for path in Path("model").iterdir()} - {"secrets.csv"}
    assert calls == {"private": True, "someone/router": exported}
