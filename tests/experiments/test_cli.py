import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

from brownne_hf.experiments import disc, iam
from brownne_hf.experiments.cli import main

SCRIPTS = Path(__file__).parents[2] / "scripts"
QUICK = "mlp --num_train_epochs 1 --train_fraction 0.1"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lab(command, *more):
    main([*command.split(), *more])
    folder = Path("runs", command.split()[0])
    assert imread(folder / "figure.png").std() > 0
    results = json.loads((folder / "results.json").read_text())
    assert results["format_version"] == 2
    return results


def test_ndd_error_is_the_mean_step_and_variance_is_theorem_14s():
    results = lab("ndd --max_n 20 --points 40 --paths 1000")
    curves = results["convergence"]
    per_step = [
        error / (1 / n + 1 / (n - 1)) for n, error in zip(curves["n"], curves["quadrature"], strict=True)
    ]
    assert per_step == pytest.approx([per_step[0]] * 19)
    assert curves["sample"] == pytest.approx(curves["quadrature"], rel=0.05)
    assert all(
        row["simulated"] == pytest.approx(row["theorem"], rel=0.2) for row in results["brownian_variance"]
    )


def test_iam_finds_the_disc_and_counts_every_image(monkeypatch, capsys):
    rendered, patches = [], disc.Disc.patches

    def counted(self, theta, image):
        rendered.append(len(theta))
        return patches(self, theta, image)

    def minimize(*args, **options):
        result = real(*args, **options)
        totals.append(sum(rendered))
        return result

    real, totals = iam.minimize, []
    monkeypatch.setattr(disc.Disc, "patches", counted)
    monkeypatch.setattr(iam, "minimize", minimize)
    results = lab("iam --runs 300 --sweep_runs 1 --seed 5")
    assert results["mean_evaluations"] == pytest.approx(totals[0] / 300)
    assert results["mean_evaluations"] <= 80
    assert f"relative error {results['mean_relative_error']:.1g}" in capsys.readouterr().out
    assert results["success_rate"] >= 0.99
    assert results["plane"]["success_rate"] >= 0.99


def test_langevin_escapes_to_the_gibbs_law_and_plain_descent_does_not():
    results = lab("langevin --steps 1500 --learning_rate 0.02 --particles 500 --beta 2")
    assert results["share_in_deeper_well"]["plain descent"] == 0
    assert results["share_in_deeper_well"]["chosen"] > 0.6
    assert results["kolmogorov_smirnov_distance_to_gibbs"] < 0.08


def test_mlp_reads_emnist_from_a_folder(write_emnist):
    folder = write_emnist("letters", [1, 2, 3, 26])
    results = lab("mlp --num_train_epochs 2 --train_fraction 0.5 --layers 1 -1 --data_dir", str(folder))
    assert (results["dataset"], results["rows"]) == ("emnist-letters", {"train": 2, "test": 4})
    assert results["settings"]["data_dir"] == "./gzip"
    assert results["baseline"]["by_epoch"]["train_loss"] != results["brownian"]["by_epoch"]["train_loss"]


def test_only_an_experiments_own_files_are_replaced_and_only_when_asked(capsys):
    folder = Path("runs", "mlp")
    folder.mkdir(parents=True)
    for name in ("results.json", "notes.txt", "figure.png"):
        (folder / name).write_text("mine")
    with pytest.raises(SystemExit):
        lab(QUICK, "--overwrite_output_dir")
    assert "never replaced" in capsys.readouterr().err
    assert (folder / "results.json").read_text() == "mine"

    (folder / "results.json").write_text('{"format_version": 1, "experiment": "mlp"}')
    with pytest.raises(SystemExit):
        lab(QUICK)
    assert "--overwrite_output_dir" in capsys.readouterr().err
    assert lab(QUICK, "--overwrite_output_dir")["dataset"] == "digits"
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("iam --runs 0", "--runs=0"),
        ("iam --radius 0.5", "--radius=0.5"),
        ("ndd --max_n 1", "--max_n=1"),
        ("ndd --seed -1", "--seed=-1"),
        ("langevin --beta 0", "--beta=0"),
        ("langevin --learning_rate 2 --steps 50", "diverged"),
        ("mlp --layers 6", "0 to 5"),
        ("mlp --alpha -1", "alpha=-1"),
        ("mlp --train_fraction 10", "--train_fraction=10"),
        ("mlp --data_dir nowhere", "nowhere.* is missing"),
        ("mlp --data_dir nowhere --dataset_name digits", "--data_dir and"),
        (f"{QUICK} --learning_rate 1e30", "loss became"),
    ],
)
def test_bad_input_exits_with_a_message(command, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    assert stop.value.code
    assert re.search(message, f"{stop.value.code} {capsys.readouterr().err}")


def test_a_launcher_reports_an_error_without_a_traceback():
    done = subprocess.run(
        [sys.executable, SCRIPTS / "run_mlp.py", "--layers", "6"], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stderr.startswith("error: layers=[6]")
