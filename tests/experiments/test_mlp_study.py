import json
import shlex

import pytest

from brownne_hf.experiments.cli import main


def test_the_mlp_study_reports_top_1_and_top_3_and_a_command_that_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path: path.touch())
    search = "--search_layers 0 all --search_alphas 0.1 --search_n 0 --search_dropouts 0.1 --seeds 2"
    main(f"mlp --compare --output_dir study --train_fraction 0.5 --num_train_epochs 3 {search}".split())
    results = json.loads((tmp_path / "study/results.json").read_text())
    assert results["rows"] == {"train": 674, "search": pytest.approx(135, abs=1), "validation": 449}
    assert "their own 674 of 1,348 rows" in results["method"] and "shorter" in results["arms"]
    assert results["arms"]["no_noise"] == results["arms"]["baseline"]
    for arm, own in results["arms"].items():
        assert 0 < own["score"] < results["other_metrics"]["top3"]["arms"][arm]["score"] < 1
    main(shlex.split(results["command"])[1:])
    assert json.loads((tmp_path / "runs/mlp/results.json").read_text())["rows"]["train"] == 674


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--seeds 3", "--seeds needs --compare"),
        ("--compare --alpha 0.5", "--alpha does not go with --compare"),
        ("--compare --search_shares 1", "--search_shares 1.0: each must be above 0 and below 1"),
        ("--compare --search_layers 9", "numbered 0 to 5"),
    ],
)
def test_flags_that_would_be_ignored_or_fail_later_are_refused(flags, message, capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["mlp", *flags.split()])
    assert message in f"{stopped.value} {capsys.readouterr().err}"
