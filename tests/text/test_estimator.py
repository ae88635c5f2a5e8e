import datetime
import json
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import f1_score, r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.preprocessing import MultiLabelBinarizer

from brownne_hf import TextClassifier, TextRegressor, from_pretrained
from brownne_hf.errors import UserError


@pytest.fixture
def frame(reviews, command):
    return pd.read_csv(reviews)


@pytest.fixture
def quick(tiny_model):
    return dict(model_name_or_path=tiny_model(), num_train_epochs=2, learning_rate=0.01, mixed_precision="no")


@pytest.fixture
def tagged(frame):
    """A row's tags are the listed words that it holds. Some rows have none."""
    return [sorted({"film", "plot", "good"} & set(text.split())) for text in frame.text]


@pytest.mark.parametrize(
    ("keywords", "same"), [({}, {"train_on_all": True}), ({"validation_fraction": 0.3},) * 2]
)
def test_the_estimator_and_the_command_give_the_same_weights(frame, quick, trained, keywords, same):
    model = TextClassifier(**quick, **keywords, layers=[0, 2], alpha=0.1, seed=3).fit(frame.text, frame.label)
    run = trained(**same, layers=[0, 2], alpha=0.1, seed=3)
    weights = [load_file(folder / "adapter_model.safetensors") for folder in (model.save("own"), run.folder)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert model.results_["metrics"] == run.results["metrics"]


def test_a_folder_from_either_opens_in_the_other(frame, quick, trained, command, reviews, columns_of):
    own = TextClassifier(**quick).fit(frame.text, frame.label)
    for model, folder in ((own, own.save("own")), (TextClassifier.load(run := trained().folder), run)):
        table = columns_of(command("predict", folder, "--test_file", reviews, "--overwrite_output_file").path)
        assert model.predict(frame.text).tolist() == table["prediction"]
        np.testing.assert_allclose(
            model.predict_proba(frame.text)[:, 1], np.float32(table["probability_liked"]), atol=0.05
        )
    with pytest.raises(UserError, match=r"TextClassifier\.load"):
        TextRegressor.load("own")


def test_a_loaded_run_saves_again_whole(trained):
    run = trained()
    copy = TextClassifier.load(run.folder).save("elsewhere/deep/copy")
    assert (copy / "validation_predictions.csv").read_bytes() == (
        run.folder / "validation_predictions.csv"
    ).read_bytes()
    assert TextClassifier.load(copy).results_["metrics"] == run.results["metrics"]


@pytest.mark.parametrize("values", [(10, 2), (True, False), ("007", "NA")])
def test_labels_come_back_as_they_went_in_also_after_saving_and_pickling(frame, quick, values):
    labels = np.where(frame.label == "liked", *values)
    model = TextClassifier(**quick | {"num_train_epochs": 8}).fit(list(frame.text), labels)
    for again in (model, TextClassifier.load(model.save("run")), pickle.loads(pickle.dumps(model))):
        assert again.classes_.tolist() == sorted(values)
        assert again.predict(frame.text).dtype == labels.dtype
        assert again.score(frame.text, labels) == np.mean(again.predict(frame.text) == labels) > 0.9


def test_scikit_learns_tools_work(frame, quick):
    model = TextClassifier(**quick, layers=[1])
    assert is_classifier(model) and is_regressor(TextRegressor())
    assert clone(model).get_params() == model.get_params()
    assert repr(TextClassifier(alpha=0.1)) == "TextClassifier(alpha=0.1)"
    assert cross_val_score(model, frame.text, frame.label, cv=2, scoring="roc_auc").mean() > 0.7
    search = GridSearchCV(model, {"alpha": np.array([0.0, 0.1])}, cv=2).fit(frame[["text"]], frame.label)
    assert search.best_estimator_.results_["settings"]["alpha"] == search.best_params_["alpha"]
    assert model.get_params()["layers"] == [1]
    with pytest.raises(NotFittedError):
        model.predict(["good"])


def test_a_regressor_scores_pairs_in_the_users_units(frame, quick):
    pairs = [("the film", text) for text in frame.text]
    model = TextRegressor(**quick | {"num_train_epochs": 12}).fit(pairs, frame.year)
    assert model.score(pairs, frame.year) == r2_score(frame.year, model.predict(pairs)) > 0.8


def test_fit_writes_nothing_and_leaves_the_process_as_it_found_it(frame, quick, tmp_path):
    def state():
        generators = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()
        return *generators, dict(os.environ), torch.get_num_threads(), transformers.logging.get_verbosity()

    TextClassifier(**quick).fit(frame.text, frame.label)  # Libraries set variables as they are imported.
    before = state()
    TextClassifier(**quick, threads=2).fit(frame.text, frame.label).predict(["good"])
    assert state() == before
    assert not list(tmp_path.iterdir())


def test_fit_works_beside_the_users_own_accelerator_and_the_package_imports_little(quick, reviews):
    program = f"""
import sys, brownne_hf
brownne_hf.patch, brownne_hf.__version__
assert not {{"transformers", "sklearn", "numba", "peft"}} & sys.modules.keys()
import accelerate, pandas
accelerator = accelerate.Accelerator(mixed_precision="bf16", cpu=True)
frame = pandas.read_csv({reviews!r})
brownne_hf.TextClassifier(**{quick!r}).fit(frame.text, frame.label)
print(accelerate.Accelerator(mixed_precision="bf16", cpu=True).mixed_precision)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "bf16\n"


def test_with_an_output_dir_fit_writes_the_run(frame, quick):
    TextClassifier(**quick, output_dir=Path("run")).fit(
        frame.text, frame.label, validation=(["bad"], ["disliked"])
    )
    assert json.loads(Path("run/results.json").read_text())["rows"] == {"train": 101, "validation": 1}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"alpha": -1}, "`alpha=-1.0`: it must be"),
        ({"seed": 1.5}, "a whole number"),
        ({"layers": [9]}, "has 3 layers"),
    ],
)
def test_errors_name_a_keyword_and_no_flag(frame, quick, keywords, message):
    with pytest.raises(ValueError, match=message) as error:
        TextClassifier(**quick, **keywords).fit(frame.text, frame.label)
    assert "--" not in str(error.value)


def test_multi_label_answers_take_the_form_of_the_labels(frame, quick, tagged):
    binarizer = MultiLabelBinarizer()
    matrix = binarizer.fit_transform(tagged)
    lists, ticks = (
        TextClassifier(**quick | {"num_train_epochs": 15}).fit(frame.text, y) for y in (tagged, matrix)
    )
    assert lists.classes_.tolist() == ["film", "good", "plot"]
    assert [] in lists.predict(frame.text)
    expected = f1_score(matrix, binarizer.transform(lists.predict(frame.text)), average="micro")
    assert lists.score(frame.text, tagged) == expected > 0.9
    assert (
        ticks.score(frame.text, matrix) == f1_score(matrix, ticks.predict(frame.text), average="micro") > 0.9
    )


def test_multi_label_goes_through_train_predict_and_export(frame, tagged, trained, command, columns_of):
    frame.assign(label=tagged).to_json("tagged.jsonl", orient="records", lines=True)
    run = trained(train_file="tagged.jsonl", num_train_epochs=15)
    assert list(run.results["metrics"]) == ["micro_f1", "macro_f1"]
    done = command("predict", run.folder, "--test_file", "tagged.jsonl", "--mixed_precision", "no")
    assert done.metrics["micro_f1"] > 0.9
    TextClassifier.load(run.folder).export("model")
    answers = transformers.pipeline("text-classification", "model", device="cpu")(
        list(frame.text), top_k=None
    )
    scores = [next(one["score"] for one in answer if one["label"] == "plot") for answer in answers]
    np.testing.assert_allclose(scores, np.float32(columns_of(done.path)["probability_plot"]), atol=5e-3)


def test_a_model_on_the_stock_path_predicts_and_saves_as_it_was_trained(frame, quick, tiny_model):
    model = TextClassifier(**quick | {"model_name_or_path": tiny_model("gpt2")}).fit(frame.text, frame.label)
    folder = model.save("run")
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        list(frame.text), padding=True, return_tensors="pt"
    )
    expected = from_pretrained(folder)(**batch).logits.softmax(1).detach()
    for one in (model, TextClassifier.load(folder, mixed_precision="no"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(one.predict_proba(frame.text), expected, atol=1e-3)


@torch.no_grad()
def test_fit_needs_no_gradients_turned_on_and_saves_labels_that_json_lacks(frame, quick):
    days = [datetime.date(year, 1, 1) for year in frame.year // 20 * 20]
    model = TextClassifier(**quick).fit(frame.text, days)
    assert set(model.predict(frame.text)) == set(days)
    assert TextClassifier.load(model.save("run")).classes_.tolist() == ["1980-01-01", "2000-01-01"]
