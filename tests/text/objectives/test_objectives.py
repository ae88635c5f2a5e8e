import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn import metrics as sk

from brownne_hf.errors import UserError
from brownne_hf.text.objectives import OBJECTIVES, MultiLabel, Regression, SingleLabel

SINGLE, SCORES, MULTI = SingleLabel(("no", "yes")), Regression(("score",)), MultiLabel(("a", "b"))


def test_class_metrics_match_their_closed_forms():
    # 3 true positives, 1 false positive, 2 false negatives, 4 true negatives.
    labels, predicted = np.array([1] * 5 + [0] * 5), np.array([1, 1, 1, 0, 0, 1, 0, 0, 0, 0])
    expected = {
        "accuracy": 0.7,
        "f1": 6 / 9,
        "macro_f1": (6 / 9 + 8 / 11) / 2,
        "matthews_correlation": 10 / 600**0.5,
    }
    assert SINGLE.score(labels, predicted, tuple(SINGLE.metrics)) == pytest.approx(expected)
    classes, confused = SingleLabel(("no", "yes", "unseen")).breakdown(labels, predicted).values()
    assert classes["yes"] == pytest.approx({"precision": 3 / 4, "recall": 3 / 5, "f1": 6 / 9, "rows": 5})
    assert classes["unseen"]["rows"] == 0
    assert [tuple(pair.values()) for pair in confused] == [("yes", "no", 2), ("no", "yes", 1)]


def test_multi_label_metrics_match_their_closed_forms():
    labels = np.float32([[1, 0], [1, 1], [0, 0], [1, 0]])
    predicted = MULTI.decode(np.float32([[2, 0], [0.1, -1], [-1, -1], [3, 1]]))
    expected = {"micro_f1": 6 / 8, "macro_f1": 0.5, "accuracy": 0.5}
    assert MULTI.score(labels, predicted, tuple(MULTI.metrics)) == pytest.approx(expected)
    assert MULTI.breakdown(labels, predicted)["classes"]["a"] == dict(precision=1, recall=1, f1=1, rows=3)


def test_regression_metrics_match_scipy():
    labels, noise = np.random.default_rng(0).normal(size=(2, 200)).astype(np.float32)
    expected = {
        "pearson": stats.pearsonr(labels + noise, labels)[0],
        "spearmanr": stats.spearmanr(labels + noise, labels)[0],
        "rmse": np.sqrt(np.mean(noise**2)),
    }
    assert SCORES.score(labels, labels + noise, SCORES.metric_names()) == pytest.approx(expected)


def test_the_constant_answer_comes_from_the_training_rows():
    assert SINGLE.constant(np.array([1, 1, 0]), 2).tolist() == [1, 1]
    assert MULTI.constant(np.float32([[0, 1], [1, 1], [0, 0]]), 1).tolist() == [[0, 1]]
    scores = SCORES.score(np.array([0.0, 4.0]), SCORES.constant(np.array([1.0, 3.0]), 2), ("rmse", "pearson"))
    assert scores == {"rmse": 2.0, "pearson": 0.0}


def test_the_deciding_metric_comes_first_and_must_suit_the_labels():
    assert MULTI.metric_names() == ("micro_f1", "macro_f1")
    assert SINGLE.metric_names("f1", ("accuracy", "f1")) == ("f1", "accuracy")
    with pytest.raises(UserError, match=r"`metric_name='f1'`: .* among accuracy, macro_f1"):
        SingleLabel(("a", "b", "c")).metric_names("f1")


@pytest.mark.parametrize(
    ("objective", "outputs", "targets", "losses"),
    [
        (SINGLE, [[0, np.log(3)]] * 2, [1, 0], -np.log([0.75, 0.25])),
        (SCORES, [[1], [5]], [3.0, 2.0], [4, 9]),
        (MULTI, [[0, np.log(3)]] * 2, [[1.0, 1.0], [0.0, 0.0]], -np.log([0.5 * 0.75, 0.5 * 0.25]) / 2),
    ],
    ids=["single", "scores", "multi"],
)
def test_each_row_has_its_own_loss(objective, outputs, targets, losses):
    assert OBJECTIVES[objective.kind] is type(objective)
    found = objective.loss(torch.tensor(outputs, dtype=torch.float32), torch.tensor(targets)).mean(1)
    assert found.tolist() == pytest.approx(list(losses))


def test_calibration_is_the_gap_between_confidence_and_accuracy():
    yes, labels = np.array([0.75] * 4 + [0.05] * 4), np.array([1, 1, 0, 0, 0, 0, 0, 0])
    expected = {"log_loss": sk.log_loss(labels, yes), "calibration_error": (0.25 + 0.05) / 2}
    assert SINGLE.calibration(np.log([1 - yes, yes]).T, labels) == pytest.approx(expected)
    assert MULTI.calibration(special.logit(yes).reshape(4, 2), labels.reshape(4, 2)) == pytest.approx(
        expected
    )
    assert SCORES.calibration(yes[:, None], yes) == {}


def test_prediction_columns_hold_short_numbers_in_order():
    assert list(SINGLE.columns(np.log(np.float32([[1, 3]])), np.array([1])).items()) == [
        ("prediction", ["yes"]),
        ("confidence", [0.75]),
        ("correct", [True]),
        ("probability_no", [0.25]),
        ("probability_yes", [0.75]),
    ]
    assert SCORES.columns(np.float32([[3.8]])) == {"prediction": [3.8]}


def test_the_spread_is_the_sample_deviation_of_the_answers():
    quiet, *noisy = np.random.default_rng(0).normal(size=(6, 4, 2))
    spread = SINGLE.spread(quiet, iter(noisy))
    assert spread["agreement"] == (np.argmax(noisy, 2) == quiet.argmax(1)).mean(0).tolist()
    assert spread["std_yes"] == pytest.approx(special.softmax(noisy, 2).std(0, ddof=1)[:, 1], rel=1e-3)
    assert MULTI.spread(quiet, noisy)["std_a"] == pytest.approx(
        special.expit(noisy).std(0, ddof=1)[:, 0], rel=1e-3
    )
    scores = np.array(noisy)[..., :1]
    assert SCORES.spread(quiet[:, :1], scores) == {
        "std": pytest.approx(scores.std(0, ddof=1)[:, 0], rel=1e-3)
    }
