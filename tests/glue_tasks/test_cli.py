import io
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from glue_tasks.cli import main, parse


def test_help_and_flag_errors_import_nothing_heavy(tmp_path):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "file").touch()
    program = """
import contextlib, sys
from glue_tasks.cli import main
assert main(["--help"]) == 0
assert main(["train", "--train_file", "absent.csv"]) == 1
assert main(["train", "--task_name", "demo", "--output_dir", "taken"]) == 1
assert main(["predict", "taken"]) == 1
with contextlib.suppress(SystemExit):
    main(["train", "--help"])
print(sorted({"torch", "transformers", "datasets"} & sys.modules.keys()))
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert "--brownian_n" in output
    assert output.splitlines()[-1] == "[]"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--alpha", "-1"], "--alpha -1.0: it must be a finite number, zero or more"),
        (["--alpha", "nan"], "--alpha nan"),
        (["--layers", "7,10"], "--layers 7,10: it must be whole numbers, such as 7 and 10"),
        (["--dropout", "1"], "below 1"),
        (["--checkpointing_steps", "0"], "a number of steps"),
        (["--model_name_or_path", "./absent/model"], "neither a folder nor a name"),
        (["--config", "absent.json"], "absent.json cannot be read"),
    ],
)
def test_a_bad_flag_is_a_message_and_a_failing_status(capsys, flags, message):
    assert main(["train", "--task_name", "demo", *flags]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("recipes/*.json")), ids=lambda p: p.stem
)
def test_the_shipped_recipes_are_valid_settings(path):
    settings = parse("train", ["--config", str(path)])
    settings.check()
    assert path.stem == f"long_{settings.task_name}"


def test_flags_override_a_settings_file(tmp_path):
    stored = {
        "task_name": "rte",
        "layers": [-1, 3],
        "alpha": 0.5,
        "seed": 1,
        "stock_path": True,
        "dropout": 0,
    }
    (tmp_path / "own.json").write_text(json.dumps(stored))
    settings = parse("train", ["--seed", "42", "--config", str(tmp_path / "own.json"), "--no_stock_path"])
    assert (settings.task_name, settings.layers, settings.alpha, settings.dropout) == (
        "rte",
        ("-1", "3"),
        0.5,
        0,
    )
    assert (settings.seed, settings.stock_path) == (42, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"learning_rat": 1}', 'Did you mean "learning_rate"?'),
        ('{"seed": 1,}', "not valid JSON"),
        ("[]", "one JSON object"),
        ('{"seed": "many"}', "--seed many: it must be a whole number"),
        ('{"base": "gelu"}', "it must be relu or keep"),
        ('{"format_version": 99}', "Upgrade brownne-hf"),
    ],
)
def test_a_bad_settings_file_is_named(tmp_path, capsys, text, message):
    (tmp_path / "own.json").write_text(text)
    assert main(["train", "--config", str(tmp_path / "own.json")]) == 1
    assert message in capsys.readouterr().err


def test_a_runs_settings_file_serves_every_command(trained, reviews):
    run = trained(test_file=reviews, threads=1)
    config = ("--config", str(run.folder / "settings.json"))
    assert parse("predict", [str(run.folder), *config]).test_file == str(Path(reviews).resolve())
    assert parse("export", [str(run.folder), "--output_dir", "model", *config]).threads == 1


def test_a_console_that_lacks_the_labels_script_does_not_stop_the_run(flags, command, reviews, monkeypatch):
    Path("own.csv").write_text(Path(reviews).read_text().replace("disliked", "плохо"), encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(console := io.BytesIO(), encoding="cp1252"))
    assert main(["train", *flags(train_file="own.csv", max_train_steps=1)]) == 0
    assert "плохо".encode("cp1252", "backslashreplace") in console.getvalue()


@pytest.mark.parametrize(("system", "quoted"), [("linux", "'my run'"), ("win32", '"my run"')])
def test_printed_commands_are_quoted_for_the_systems_shell(command, capsys, monkeypatch, system, quoted):
    Path("my run").mkdir()
    Path("my run/checkpoint.safetensors").touch()
    monkeypatch.setattr("brownne_hf.shell.sys", SimpleNamespace(platform=system))
    assert main(["predict", "my run"]) == 1
    assert capsys.readouterr().err.endswith(f"--resume_from_checkpoint {quoted}\n")


def test_an_unwritable_cache_does_not_stop_a_run_on_local_files(flags, command, monkeypatch):
    Path("file").touch()
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", "file/assets")
    monkeypatch.setenv("HF_HOME", "file/home")
    assert main(["train", *flags(max_train_steps=1)]) == 0
