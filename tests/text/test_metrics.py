from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

from brownne_hf.text.objectives.metrics import score, score_baseline, score_classes


def test_class_metrics_match_their_closed_forms_and_scikit_learn():
    # 3 true positives, 1 false positive, 2 false negatives, 4 true negatives.
    labels, predictions = np.array([1] * 5 + [0] * 5), np.array([1, 1, 1, 0, 0, 1, 0, 0, 0, 0])
    scores = score(predictions, labels, ["accuracy", "f1", "macro_f1", "matthews_correlation"])
    expected = {
        "accuracy": 0.7,
        "f1": 6 / 9,
        "macro_f1": (6 / 9 + 8 / 11) / 2,
        "matthews_correlation": 10 / 600**0.5,
    }
    assert scores == pytest.approx(expected)
    assert scores["matthews_correlation"] == pytest.approx(sk.matthews_corrcoef(labels, predictions))
    classes = score_classes(predictions, labels, ["no", "yes", "unseen"])
    assert classes["yes"] == pytest.approx({"precision": 3 / 4, "recall": 3 / 5, "f1": 6 / 9, "rows": 5})
    assert classes["unseen"]["rows"] == 0


def test_regression_metrics_match_scipy():
    labels, noise = np.random.default_rng(0).normal(size=(2, 200)).astype(np.float32)
    expected = {
        "pearson": stats.pearsonr(labels + noise, labels)[0],
        "spearmanr": stats.spearmanr(labels + noise, labels)[0],
        "rmse": np.sqrt(np.mean(noise**2)),
    }
    assert score(labels + noise, labels, list(expected)) == pytest.approx(expected)


def test_baseline_answers_from_the_training_rows():
    assert score_baseline(np.array([2, 2, 0]), np.array([0, 0, 0, 2]), ["accuracy"]) == {"accuracy": 0.25}
    scores = score_baseline(np.array([1.0, 3.0]), np.array([0.0, 4.0]), ["rmse", "pearson"])
    assert scores == {"rmse": 2.0, "pearson": 0.0}


def test_runs_at_once_sharing_one_cache_offline_each_get_their_own_score(tmp_path, monkeypatch):
    monkeypatch.setattr("evaluate.config.HF_METRICS_CACHE", str(tmp_path))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("scoring used the network"))

    def accuracy(right):
        return score(np.arange(100) < right, np.ones(100, int), ["accuracy"])["accuracy"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(accuracy, range(20))) == [right / 100 for right in range(20)]
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
