"""A run knows its own files and its base, can move, shares no data, and destroys nothing."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from brownne_hf.errors import UserError
from brownne_hf.text.training.learner import Learner
from glue_tasks.cli import main


@pytest.fixture
def project(command, tiny_model, reviews, monkeypatch):
    """The working folder holds a base and rows. Returns a function that trains into `run`."""
    shutil.copytree(tiny_model(), "project/base")
    shutil.copy(reviews, "project/rows.csv")
    monkeypatch.chdir("project")
    usual = [
        "--model_name_or_path",
        "base",
        "--train_file",
        "rows.csv",
        "--max_train_steps",
        "4",
        "--output_dir",
        "run",
    ]
    return lambda *flags: command("train", *usual, "--mixed_precision", "no", *flags)


@pytest.fixture
def answers(command, columns_of, reviews):
    def answers(run="run", *flags):
        done = command("predict", run, "--test_file", reviews, "--overwrite_output_file", *flags)
        return columns_of(done.path)["probability_liked"]

    return answers


@pytest.fixture
def stop(project, monkeypatch):
    def stop(*flags):
        step = Learner.step
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(Learner, "step", lambda self, index, _: step(self, index, lambda: index == 1))
            project(*flags)

    return stop


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def change_a_weight(file):
    weights = {name: weight.clone() for name, weight in load_file(file).items()}
    weights[min(weights)].view(-1)[0] += 1e-3
    save_file(weights, file)


def change_the_activation(file):
    Path(file).write_text(json.dumps(json.loads(Path(file).read_text()) | {"hidden_act": "silu"}))


@pytest.mark.parametrize(
    ("change", "file", "message"),
    [
        (change_a_weight, "base/model.safetensors", "not the model that run was trained on"),
        (change_the_activation, "base/config.json", "hidden_act = gelu"),
        (lambda file: Path(file).write_bytes(b"cut"), "base/model.safetensors", "did not load"),
        (change_a_weight, "run/adapter_model.safetensors", "damaged: adapter_model.safetensors"),
        (lambda file: Path(file).unlink(), "run/tokenizer_config.json", "damaged: tokenizer_config.json"),
    ],
)
def test_a_changed_base_or_run_is_refused_by_all_that_use_it(
    project, command, answers, change, file, message
):
    project()
    change(file)
    for use in (
        answers,
        lambda: command("export", "run", "--output_dir", "model"),
        lambda: command("train", "--train_file", "rows.csv", "--init_adapter", "run"),
    ):
        with pytest.raises(UserError, match=message):
            use()


def test_a_stopped_run_does_not_resume_on_a_changed_base(stop, command):
    stop()
    change_a_weight("base/model.safetensors")
    with pytest.raises(UserError, match="weights checksum"):
        command("train", "--resume_from_checkpoint", "run")


def test_a_run_and_its_base_may_move_together_or_apart(project, answers, monkeypatch):
    project()
    expected = answers()
    Path("deep").mkdir()
    shutil.copytree("run", "deep/run")
    assert answers("deep/run") == expected

    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("renamed")))
    assert answers() == expected

    Path("base").rename("deep/moved")
    with pytest.raises(UserError, match="Say where it is now with `model_name_or_path`"):
        answers()
    assert answers("run", "--model_name_or_path", "deep/moved") == expected


def test_a_stopped_run_resumes_after_its_project_and_its_base_have_moved(project, stop, command, monkeypatch):
    whole = load_file(project("--output_dir", "whole") / "adapter_model.safetensors")
    stop()
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("renamed")))
    Path("base").rename("moved")
    command("train", "--resume_from_checkpoint", "run", "--model_name_or_path", "moved")
    torch.testing.assert_close(load_file("run/adapter_model.safetensors"), whole)


def test_a_run_and_its_export_hold_no_absolute_path_and_git_takes_no_text(project, command, columns_of):
    project("--test_file", "rows.csv")
    command("export", "run", "--output_dir", "model")
    files = {
        f"{folder}/{name}": data for folder in ("run", "model") for name, data in contents(folder).items()
    }
    assert not [name for name, data in files.items() if str(Path.cwd().parent).encode() in data]
    assert len({Path(name).stat().st_mode for name in files}) == 1

    longest = sorted(columns_of("rows.csv")["text"], key=len)[-20:]
    private = {name for name, data in files.items() if any(text.encode() in data for text in longest)}
    assert private == {"run/validation_predictions.csv", "run/test_predictions.csv"}
    assert rb"validation\_predictions.csv" in files["run/README.md"]
    if shutil.which("git"):
        subprocess.run("git init -q . && git add run model", shell=True, check=True)
        assert set(subprocess.check_output(["git", "ls-files"], text=True).split()) == files.keys() - private


def test_a_good_run_outlives_a_failed_or_stopped_one_in_its_place(project, stop, command, answers):
    project()
    before, expected = contents("run"), answers()
    with pytest.raises(UserError, match="not finite"):
        project("--overwrite_output_dir", "--learning_rate", "1e30")
    stop("--overwrite_output_dir", "--seed", "7")
    assert contents("run").items() > before.items()
    assert answers() == expected

    command("train", "--resume_from_checkpoint", "run")
    assert contents("run").keys() == before.keys()
    assert json.loads(Path("run/settings.json").read_text())["seed"] == 7


@pytest.mark.parametrize("name", ["README.md", "settings.json", "results.json", "validation_predictions.csv"])
@pytest.mark.parametrize("held_a_run", [False, True])
def test_a_file_that_we_did_not_write_is_never_replaced(project, name, held_a_run):
    project() if held_a_run else Path("run").mkdir()
    Path("run", name).write_text('{"mine": 1}')
    before = contents("run")
    with pytest.raises(UserError, match=f"{name}.*never replaced"):
        project("--overwrite_output_dir")
    assert contents("run") == before


def test_an_input_is_never_replaced(project):
    project()
    with pytest.raises(UserError, match=r"validation_predictions\.csv, which this work starts from"):
        project("--overwrite_output_dir", "--train_file", "run/validation_predictions.csv")


@pytest.mark.skipif(sys.platform == "win32", reason="a limit on a file's size stands in for a full disk")
@pytest.mark.parametrize(
    ("words", "target"),
    [
        ("export run --output_dir model", "model"),
        ("predict run --test_file rows.csv", "predictions.csv"),
        ("train --config run/settings.json --output_dir again", "checkpoint.safetensors"),
    ],
)
def test_a_full_disk_names_the_file_and_the_way_on(project, capsys, words, target):
    import resource

    project()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        status = main(words.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert f"{target} cannot be written: File too large. Make room" in capsys.readouterr().err
    assert not [*Path().rglob("*.partial"), *Path().rglob(target)]
