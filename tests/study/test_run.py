import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from brownne_hf.study.folder import Team
from brownne_hf.study.run import run_study


@pytest.fixture(autouse=True)
def _no_pictures(request, monkeypatch):
    if "report" not in request.node.name:
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path: path.touch())


@pytest.fixture
def study(simulated, design, tmp_path, caplog):
    """Runs a study, and returns its results, the trials that it ran and what it said."""
    caplog.set_level("INFO", "brownne_hf")

    def study(name="study", killed_in=None, team=None, world=0, title="a model", **changes):
        workload, ran = simulated(world), []
        caplog.clear()

        def predict(trial):
            if len(ran) == killed_in:
                raise SystemExit(ran)
            ran.append(trial)
            return workload.predict(trial)

        own = replace(workload, predict=predict, title=title, notes=("A *note*.",))
        return run_study(own, design(**changes), tmp_path / name, team or Team()).results, ran, caplog.text

    return study


@pytest.mark.parametrize("killed_in", [5, 40, 70])
def test_a_study_killed_midway_resumes_to_the_same_result(study, tmp_path, killed_in):
    _, every_trial, _ = study("whole")
    with pytest.raises(SystemExit) as killed:
        study(killed_in=killed_in)
    (tmp_path / "study/trials/.torn.npz.partial").write_bytes(b"PK")
    _, rest, said = study()
    assert killed.value.code + rest == every_trial
    assert f"of which {killed_in} are finished" in said
    assert (tmp_path / "study/results.json").read_bytes() == (tmp_path / "whole/results.json").read_bytes()


def test_processes_share_the_trials_and_reach_the_same_result(study):
    alone, every_trial, _ = study("alone")
    with ThreadPoolExecutor(2) as pool:
        (results, first, _), (_, second, _) = pool.map(lambda rank: study(team=Team(rank, 2)), (0, 1))
    assert results == alone | {"world_size": 2}
    assert {*first, *second} == {*every_trial} and len(first) + len(second) == len(every_trial)
    assert abs(len(first) - len(second)) <= 4


def test_it_says_beforehand_how_long_it_takes_and_how_wide_the_interval_will_be(study):
    _, ran, said = study(bases=("keep",))
    assert f"About {len(ran)} trials. Expect {len(ran)} minutes on 1 process." in said
    assert said.index("expect an interval of about 0.0") < said.index("draw-1")


def test_the_report_has_its_figures_and_keeps_names_as_text(study, tmp_path):
    results, _, _ = study(title="<b>my_file</b>", bases=("relu",))
    stored = json.loads((tmp_path / "study/results.json").read_text())
    arms, (low, high) = stored["arms"], stored["interval"]
    assert stored["format_version"] == 2
    assert low < stored["difference"] == pytest.approx(arms["brownian"]["score"] - arms["baseline"]["score"])
    assert stored["verdict"] == ("helps" if low > 0 else "hurts" if high < 0 else "inconclusive")
    assert list(stored["controls"]) == [
        "baseline",
        "no_noise",
        "dropout",
        "activation_dropout",
        "neftune",
        "shorter",
    ]
    report = (tmp_path / "study/report.md").read_text()
    assert r"\<b\>my\_file" in report and r"- A \*note\*." in report
    assert f"    {results['command']}" in report
    for name in ("map.png", "seeds.png"):
        assert f"({name})" in report and (tmp_path / "study" / name).read_bytes().startswith(b"\x89PNG")


def test_a_folder_is_never_mixed_with_another_study_or_the_users_files(study, tmp_path):
    with pytest.raises(SystemExit):
        study(killed_in=1)
    with pytest.raises(ValueError, match="seeds = 5, and now it is 6"):
        study(seeds=6)
    with pytest.raises(ValueError, match="label checksum"):
        study(world=1)
    with pytest.raises(ValueError, match="neither a study nor an empty folder"):
        study(".")
    (trial,) = (tmp_path / "study/trials").iterdir()
    trial.write_bytes(trial.read_bytes()[:50])
    with pytest.raises(ValueError, match="is damaged"):
        study()
    (tmp_path / "study/study.json").write_text('{"format_version": 3}')
    with pytest.raises(ValueError, match="is in format 3"):
        study()
    (tmp_path / "study/study.json").write_text('{"subject": "mine"}')
    with pytest.raises(ValueError, match="does not describe a study"):
        study()


def test_a_file_that_the_user_has_changed_is_never_replaced(study, tmp_path):
    study()
    study()
    (tmp_path / "study/report.md").write_text("my remarks")
    with pytest.raises(ValueError, match=r"report\.md.*never replaced"):
        study()
    assert (tmp_path / "study/report.md").read_text() == "my remarks"
