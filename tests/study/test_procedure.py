import zlib
from dataclasses import replace

import numpy as np
import pytest

from brownne_hf.study import Metric, Rows, Setting
from brownne_hf.study.procedure import conduct, rehearse
from brownne_hf.study.splits import divide

WITH_AND_WITHOUT_VALIDATION = pytest.mark.parametrize("validation", [400, 0])


def findings_of(workload, plan):
    splits = divide(workload.rows, plan.seeds, plan.seed)
    return conduct(workload, plan, splits, lambda trials: [*map(workload.predict, trials)])


def verdicts(worlds, simulated, plan, **world):
    return [findings_of(simulated(n, **world), plan).compare("brownian").verdict for n in worlds]


@WITH_AND_WITHOUT_VALIDATION
def test_with_no_true_effect_it_says_helps_at_most_one_time_in_twenty(simulated, plan, validation):
    metrics = ("accuracy", "matthews", "macro_f1", "pearson", "rmse")
    said = [
        verdict
        for k, metric in enumerate(metrics)
        for verdict in verdicts(range(k, 300, 5), simulated, plan(), metric=metric, validation=validation)
    ]
    assert said.count("helps") <= 0.05 * len(said)
    assert said.count("hurts") <= 0.05 * len(said)


@pytest.mark.parametrize(
    ("seeds", "world"),
    [(2, {"luck": 0.3}), (3, {"luck": 0.5, "quirk": 0}), (5, {"luck": 0, "quirk": 1})],
    ids=["two seeds", "all from the seeds", "all from the rows"],
)
def test_the_error_rate_holds_wherever_the_variance_comes_from(simulated, plan, seeds, world):
    assert verdicts(range(150), simulated, plan(seeds=seeds), **world).count("helps") <= 0.05 * 150


@WITH_AND_WITHOUT_VALIDATION
@pytest.mark.parametrize("metric", ["accuracy", "rmse"])
def test_a_planted_effect_is_found_at_its_setting(simulated, plan, metric, validation):
    def effect(setting):
        return 0.45 * ((setting.layers, setting.alpha) == (("1",), 0.1))

    world = {"metric": metric, "validation": validation, "training": 800, "effect": effect, "luck": 0.05}
    studies = [findings_of(simulated(n, **world), plan()) for n in range(20)]
    found = [s for s in studies if effect(s.arms["brownian"]) and s.compare("brownian").verdict == "helps"]
    assert len(found) >= 18
    assert {s.recommended for s in found} == {"brownian"}
    assert all((s.compare("brownian").difference < 0) == (metric == "rmse") for s in found)


def test_the_search_reaches_another_n_and_the_other_base(simulated, plan):
    for change in ({"n": 0}, {"base": "relu"}):
        best = replace(Setting(("1",), 0.1, 4), **change)

        def effect(setting, best=best):
            return 0.4 * ((setting.layers, setting.alpha) == (("1",), 0.1)) + 0.4 * (setting == best)

        assert findings_of(simulated(0, "rmse", effect=effect, luck=0), plan()).arms["brownian"] == best


def test_the_swap_gets_the_credit_when_the_noise_adds_nothing(simulated, plan):
    world = simulated(0, "rmse", effect=lambda s: (s.base == "relu") * (0.5 - 0.1 * bool(s.alpha)), luck=0)
    findings = findings_of(world, plan())
    assert findings.compare("brownian").verdict == "helps"
    assert findings.compare("brownian", "no_noise").verdict == "hurts"
    assert findings.recommended == "no_noise"


def test_dropout_is_recommended_when_it_wins_and_the_baseline_when_all_hurts(simulated, plan):
    findings = findings_of(simulated(0, effect=lambda s: 0.6 * (s.dropout == 0.2), luck=0), plan())
    assert (findings.recommended, findings.arms["dropout"]) == ("dropout", Setting(dropout=0.2))
    findings = findings_of(simulated(0, effect=lambda s: -2 * (s != Setting()), luck=0), plan())
    assert (findings.recommended, findings.compare("brownian").verdict) == ("baseline", "hurts")


@WITH_AND_WITHOUT_VALIDATION
def test_the_confirmation_is_paired_on_seeds_and_rows_that_the_search_never_scored(
    simulated, plan, validation
):
    findings = findings_of(simulated(0, validation=validation), plan())
    searched = [trial for trial in findings.trials if trial.split.name == "search"]
    confirmed = [trial for trial in findings.trials if trial.split.name != "search"]
    assert not {t.seed for t in searched} & {t.seed for t in confirmed}
    assert not {row for t in searched for row in t.split.scored} & {
        r for t in confirmed for r in t.split.scored
    }
    pairs = {s: [(t.seed, t.split) for t in confirmed if t.setting == s] for s in findings.arms.values()}
    assert all(own == pairs[Setting()] and len(own) == 5 for own in pairs.values())


def test_the_search_cannot_see_the_validation_rows(simulated, plan):
    workload = simulated(0, "rmse")
    training = len(workload.rows.training)
    poisoned = np.concatenate([workload.rows.labels[:training], np.full(400, np.nan)])
    honest = findings_of(workload, plan())
    blind = findings_of(replace(workload, rows=Rows(poisoned, workload.rows.groups)), plan())
    assert (list(blind.trials), blind.arms) == (list(honest.trials), honest.arms)
    for trial in honest.trials:
        assert trial.split.train.max() < training
        assert (trial.split.scored.max() < training) == (trial.split.name == "search")


def test_dropout_gets_a_like_budget(simulated, plan):
    rounds = rehearse(plan(dropouts=(0.0, 0.1, 0.2, 0.3)), divide(simulated(0).rows, 5, 0))
    searched = [trial for trials in rounds[:-1] for trial in trials]
    noise = sum(trial.share for trial in searched if trial.setting.layers)
    assert sum(trial.share for trial in searched if trial.setting.dropout is not None) == pytest.approx(noise)


def test_a_diverged_setting_is_dropped_and_a_diverged_baseline_is_an_error(simulated, plan):
    workload = simulated(0, "rmse", effect=lambda setting: setting.alpha)
    shaky = replace(workload, predict=lambda t: None if t.setting.alpha == 0.5 else workload.predict(t))
    assert findings_of(shaky, plan()).arms["brownian"].alpha < 0.5
    with pytest.raises(ValueError, match="baseline's loss is not finite"):
        findings_of(replace(workload, predict=lambda trial: None), plan())


def test_an_arm_that_diverges_in_the_confirmation_is_not_recommended(simulated, plan):
    workload = simulated(0, effect=lambda setting: 0.9 * bool(setting.alpha), luck=0)
    shaky = replace(
        workload, predict=lambda t: None if t.setting.alpha and t.seed == 0 else workload.predict(t)
    )
    findings = findings_of(shaky, plan(seeds=30))
    assert (findings.compare("brownian").verdict, findings.diverged("brownian")) == ("helps", 1)
    assert findings.recommended == "baseline"


def test_strong_noise_reaches_the_final_though_it_starts_slowly(simulated, plan):
    early = simulated(0, "rmse", effect=lambda setting: -setting.alpha, luck=0)
    late = simulated(0, "rmse", effect=lambda setting: setting.alpha, luck=0)
    workload = replace(late, predict=lambda trial: (early if trial.share < 1 else late).predict(trial))
    assert findings_of(workload, plan()).arms["brownian"].alpha == 0.5


def test_short_runs_are_judged_by_the_early_metric(simulated, plan):
    workload = simulated(0, "rmse", effect=lambda setting: 0.5 * (setting.layers == ("1",)), luck=0)
    flat = Metric("flat", lambda *_: 0.0)
    workload = replace(workload, metrics=(flat,), early_metric=workload.metrics[0])
    assert findings_of(workload, plan()).arms["brownian"].layers == ("1",)


def test_the_error_rate_holds_when_folds_share_their_training_rows(simulated, plan):
    """Each setting is a least-squares fit to its own, equally good, measurements of the label."""
    said = []
    for world in range(200):
        workload = simulated(world, "rmse", validation=0, training=200)
        labels = workload.rows.labels

        def predict(trial, world=world, labels=labels):
            generator = np.random.default_rng([world, zlib.crc32(str(trial.setting).encode())])
            features, rows = labels[:, None] + 3 * generator.normal(size=(200, 10)), trial.split.train
            return features[trial.split.scored] @ np.linalg.lstsq(features[rows], labels[rows], rcond=None)[0]

        said.append(findings_of(replace(workload, predict=predict), plan()).compare("brownian").verdict)
    assert said.count("helps") <= 0.05 * len(said)
