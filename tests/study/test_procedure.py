import zlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from brownne_hf.study import cautions
from brownne_hf.study.arms import Candidate
from brownne_hf.study.design import Measure
from brownne_hf.study.procedure import conduct, rehearse
from brownne_hf.study.splits import make_splits

WITH_AND_WITHOUT_VALIDATION = pytest.mark.parametrize("validation", [400, 0])


def findings_of(workload, design):
    splits = make_splits(workload.rows, design.seeds, design.seed, same_train_rows=design.same_train_rows)
    return conduct(workload, design, splits, lambda trials: [*map(workload.predict, trials)])


def verdicts(worlds, simulated, design, **world):
    return [findings_of(simulated(n, **world), design).contrast("brownian").verdict for n in worlds]


@WITH_AND_WITHOUT_VALIDATION
def test_with_no_true_effect_it_says_helps_at_most_one_time_in_twenty(simulated, design, validation):
    metrics = ("accuracy", "matthews", "macro_f1", "pearson", "rmse")
    said = [
        verdict
        for k, metric in enumerate(metrics)
        for verdict in verdicts(range(k, 300, 5), simulated, design(), metric=metric, validation=validation)
    ]
    assert said.count("helps") <= 0.05 * len(said)
    assert said.count("hurts") <= 0.05 * len(said)


@pytest.mark.parametrize(
    ("seeds", "world"),
    [(2, {"luck": 0.3}), (3, {"luck": 0.5, "quirk": 0}), (5, {"luck": 0, "quirk": 1})],
    ids=["two seeds", "all from the seeds", "all from the rows"],
)
def test_the_error_rate_holds_wherever_the_variance_comes_from(simulated, design, seeds, world):
    assert verdicts(range(150), simulated, design(seeds=seeds), **world).count("helps") <= 0.05 * 150


@WITH_AND_WITHOUT_VALIDATION
@pytest.mark.parametrize("metric", ["accuracy", "rmse"])
def test_a_planted_effect_is_found_at_its_setting(simulated, design, metric, validation):
    def effect(candidate):
        return 0.45 * ((candidate.layers, candidate.alpha) == (("1",), 0.1))

    world = {"metric": metric, "validation": validation, "training": 800, "effect": effect, "luck": 0.05}
    studies = [findings_of(simulated(n, **world), design()) for n in range(20)]
    found = [s for s in studies if effect(s.arms["brownian"]) and s.contrast("brownian").verdict == "helps"]
    assert len(found) >= 18
    assert {s.recommended for s in found} == {"brownian"}
    assert all((s.contrast("brownian").difference < 0) == (metric == "rmse") for s in found)


def test_the_search_reaches_another_n_and_the_other_base(simulated, design):
    for change in ({"n": 0}, {"base": "relu"}):
        best = replace(Candidate(("1",), 0.1, 4), **change)

        def effect(candidate, best=best):
            return 0.4 * ((candidate.layers, candidate.alpha) == (("1",), 0.1)) + 0.4 * (candidate == best)

        assert findings_of(simulated(0, "rmse", effect=effect, luck=0), design()).arms["brownian"] == best


def test_the_swap_gets_the_credit_when_the_noise_adds_nothing(simulated, design):
    world = simulated(0, "rmse", effect=lambda s: (s.base == "relu") * (0.5 - 0.1 * bool(s.alpha)), luck=0)
    findings = findings_of(world, design())
    assert findings.contrast("brownian").verdict == "helps"
    assert findings.contrast("brownian", "no_noise").verdict == "hurts"
    assert findings.recommended == "no_noise"


def test_dropout_is_recommended_when_it_wins_and_the_baseline_when_all_hurts(simulated, design):
    findings = findings_of(simulated(0, effect=lambda s: 0.6 * (s.get("dropout") == 0.2), luck=0), design())
    assert (findings.recommended, findings.arms["dropout"]) == (
        "dropout",
        Candidate(control="dropout", value=0.2),
    )
    findings = findings_of(simulated(0, effect=lambda s: -2 * (s != Candidate()), luck=0), design())
    assert (findings.recommended, findings.contrast("brownian").verdict) == ("baseline", "hurts")


@WITH_AND_WITHOUT_VALIDATION
def test_the_confirmation_is_paired_on_seeds_and_rows_that_the_search_never_scored(
    simulated, design, validation
):
    findings = findings_of(simulated(0, validation=validation), design())
    searched = [trial for trial in findings.trials if trial.split.name == "search"]
    confirmed = [trial for trial in findings.trials if trial.split.name != "search"]
    assert not {t.seed for t in searched} & {t.seed for t in confirmed}
    assert not {row for t in searched for row in t.split.scored} & {
        r for t in confirmed for r in t.split.scored
    }
    pairs = {s: [(t.seed, t.split) for t in confirmed if t.candidate == s] for s in findings.arms.values()}
    assert all(own == pairs[Candidate()] and len(own) == 5 for own in pairs.values())


def test_the_search_cannot_see_the_validation_rows(simulated, design):
    workload = simulated(0, "rmse")
    training = len(workload.rows.training)
    poisoned = np.concatenate([workload.rows.labels[:training], np.full(400, np.nan)])
    honest = findings_of(workload, design())
    blind = findings_of(replace(workload, rows=replace(workload.rows, labels=poisoned)), design())
    assert (list(blind.trials), blind.arms) == (list(honest.trials), honest.arms)
    for trial in honest.trials:
        assert trial.split.train.max() < training
        assert (trial.split.scored.max() < training) == (trial.split.name == "search")


def test_every_control_gets_a_like_budget(simulated, design):
    trials = rehearse(design(), make_splits(simulated(0).rows, 5, 0))
    spent = Counter()
    for trial in trials:
        if trial.split.name == "search" and trial.candidate != Candidate():
            spent[trial.candidate.control] += trial.share
    noise = spent.pop(None)
    assert noise == pytest.approx(8 * 0.33 + 3)
    assert spent.pop("shorter") == pytest.approx(noise - 3, rel=0.1)  # It needs no final.
    assert spent == dict.fromkeys(("dropout", "activation_dropout", "neftune"), pytest.approx(noise - 1))


def test_a_gain_that_belongs_to_one_draw_of_the_training_rows_is_not_called_a_gain(simulated, design):
    world = {"metric": "rmse", "training": 100, "pool": 2000, "luck": 0.02, "quirk": 0}
    assert verdicts(range(300), simulated, design(controls=()), **world).count("helps") <= 0.05 * 300
    assert verdicts(range(20), simulated, design(same_train_rows=True), **world).count("helps") >= 10


@WITH_AND_WITHOUT_VALIDATION
@pytest.mark.parametrize("metric", ["accuracy", "matthews", "rmse"])
def test_the_forecast_is_near_the_interval_that_comes(simulated, design, metric, validation):
    studies = [
        findings_of(simulated(n, metric, validation, luck=0.03, taste=0.03), design()) for n in range(20)
    ]
    ratios = [np.ptp(s.contrast("brownian").interval) / 2 / s.foreseen_margin for s in studies]
    assert 0.75 < np.median(ratios) < 1.5


@pytest.mark.parametrize(("training", "classes", "warns"), [(310, 77, True), (200, 0, True), (310, 2, False)])
def test_it_warns_when_the_search_has_too_few_rows(simulated, design, training, classes, warns):
    workload = simulated(0, training=training)
    workload = replace(workload, rows=replace(workload.rows, classes=classes))
    said = cautions.before_the_search(workload, design(), make_splits(workload.rows, 5, 0))
    assert (f"only {training // 5} rows" in str(said)) == warns


@pytest.mark.parametrize(
    ("slope", "constant", "said"),
    [(1, 9, "75% of the steps is clearly worse"), (0, 0.1, "constant"), (-1, 9, "")],
)
def test_it_warns_when_the_baseline_is_underfitted(simulated, design, slope, constant, said):
    workload = simulated(0, "rmse", effect=lambda c: slope * (c.get("shorter", 1) - 1), luck=0, taste=0)
    workload = replace(workload, constant_score=lambda split: constant)
    splits, findings = make_splits(workload.rows, 5, 0), findings_of(workload, design())
    warnings = cautions.after_the_confirmation(workload, splits, findings)
    assert said in warnings[0] if said else warnings == []
    assert (findings.recommended == "shorter") == (slope < 0)


def test_a_diverged_setting_is_dropped_and_a_diverged_baseline_is_an_error(simulated, design):
    workload = simulated(0, "rmse", effect=lambda candidate: candidate.alpha)
    shaky = replace(workload, predict=lambda t: None if t.candidate.alpha == 0.5 else workload.predict(t))
    assert findings_of(shaky, design()).arms["brownian"].alpha < 0.5
    with pytest.raises(ValueError, match="baseline diverged"):
        findings_of(replace(workload, predict=lambda trial: None), design())


def test_an_arm_that_diverges_in_the_confirmation_is_not_recommended(simulated, design):
    workload = simulated(0, effect=lambda candidate: 0.9 * bool(candidate.alpha), luck=0)
    shaky = replace(
        workload, predict=lambda t: None if t.candidate.alpha and t.seed == 0 else workload.predict(t)
    )
    findings = findings_of(shaky, design(seeds=30))
    assert (findings.contrast("brownian").verdict, findings.diverged("brownian")) == ("helps", 1)
    assert findings.recommended == "baseline"


def test_strong_noise_reaches_the_final_though_it_starts_slowly(simulated, design):
    early = simulated(0, "rmse", effect=lambda candidate: -candidate.alpha, luck=0)
    late = simulated(0, "rmse", effect=lambda candidate: candidate.alpha, luck=0)
    workload = replace(late, predict=lambda trial: (early if trial.screening < 1 else late).predict(trial))
    assert findings_of(workload, design()).arms["brownian"].alpha == 0.5


def test_short_runs_are_judged_by_the_early_metric(simulated, design):
    workload = simulated(0, "rmse", effect=lambda candidate: 0.5 * (candidate.layers == ("1",)), luck=0)
    flat = Measure("flat", lambda *_: 0.0)
    workload = replace(workload, measures=(flat,), early_measure=workload.measures[0])
    assert findings_of(workload, design()).arms["brownian"].layers == ("1",)


def test_the_error_rate_holds_when_folds_share_their_training_rows(simulated, design):
    """Each candidate is a least-squares fit to its own, equally good, measurements of the label."""
    said = []
    for world in range(200):
        workload = simulated(world, "rmse", validation=0, training=200)
        labels = workload.rows.labels

        def predict(trial, world=world, labels=labels):
            generator = np.random.default_rng([world, zlib.crc32(str(trial.candidate).encode())])
            features, rows = labels[:, None] + 3 * generator.normal(size=(200, 10)), trial.split.train
            return features[trial.split.scored] @ np.linalg.lstsq(features[rows], labels[rows], rcond=None)[0]

        said.append(findings_of(replace(workload, predict=predict), design()).contrast("brownian").verdict)
    assert said.count("helps") <= 0.05 * len(said)
