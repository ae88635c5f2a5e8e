import datasets
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from brownne_hf.errors import UserError
from brownne_hf.text.data.memory import data_from_memory, examples_from_memory
from brownne_hf.text.data.options import DataOptions

TEXTS = ["x", "y", "z"]
HOT = [[0, 1], [1, 1], [0, 0]]


def fit(texts, labels, regression=False, validation=None, **options):
    return data_from_memory(
        texts, labels, DataOptions(**options), 0, regression=regression, validation=validation
    )


@pytest.mark.parametrize(
    "texts",
    [
        tuple(TEXTS),
        np.array(TEXTS),
        np.array(TEXTS)[:, None],
        pd.Series(TEXTS, index=[9, 3, 5]),
        pd.DataFrame({"review": TEXTS}),
        datasets.Dataset.from_dict({"text": TEXTS})["text"],
    ],
    ids=lambda texts: type(texts).__name__,
)
def test_any_container_of_texts_is_read(texts):
    data, _ = fit(texts, list("aba"))
    assert (data.train.texts, data.validation) == ((TEXTS,), {})


def test_two_columns_are_pairs_and_are_matched_by_name():
    frame = pd.DataFrame({"q": TEXTS, "a": list("uvw")})
    schema = fit(frame, [0, 1, 0])[0].schema
    for texts in (frame[["a", "q"]], frame.to_numpy(), list(zip(TEXTS, "uvw", strict=True))):
        assert examples_from_memory(texts, schema).texts == (TEXTS, list("uvw"))
    with pytest.raises(UserError, match="reads 2 text"):
        examples_from_memory(TEXTS, schema)


@pytest.mark.parametrize(
    ("labels", "classes", "values"),
    [
        (["b", "a", "b"], ["a", "b"], [1, 0, 1]),
        (np.array([10, 2, 10]), [2, 10], [1, 0, 1]),
        ([1.0, 0.0, 1.0], [0.0, 1.0], [1, 0, 1]),
        (["1.5", "0.5", "1.5"], ["0.5", "1.5"], [1, 0, 1]),
        ([True, False, True], [False, True], [1, 0, 1]),
        (pd.Series(list("bab"), dtype="category"), ["a", "b"], [1, 0, 1]),
        ([["b"], ["a"], ["b"]], ["a", "b"], [1, 0, 1]),
        ([["b"], {"b", "a"}, ()], ["a", "b"], HOT),
        ([[7], np.array([3, 7]), []], [3, 7], HOT),
        (HOT, [0, 1], HOT),
        (sparse.csr_matrix(HOT), [0, 1], HOT),
        (pd.DataFrame(HOT, columns=["z", "a"], dtype=bool), ["z", "a"], HOT),
    ],
)
def test_classes_are_the_users_own_values(labels, classes, values):
    data, found = fit(TEXTS, labels)
    assert (repr(found.tolist()), data.train.labels.tolist()) == (repr(classes), values)
    assert examples_from_memory(TEXTS, data.schema, labels).labels.tolist() == values


def test_whole_numbers_are_scores_for_a_regressor():
    data, classes = fit(TEXTS, [1, 5, 3], regression=True, validation=(["v"], [2.5]))
    assert (classes, data.train.labels.dtype) == (None, np.float32)
    assert data.validation["validation"].labels.tolist() == [2.5]


@pytest.mark.parametrize(
    "labels", [["b", "A", "a"], [True, False], [0.1, 2.5, 1 / 3], [["a", "b"], [], ["b"]]]
)
def test_the_same_rows_in_a_file_give_the_same_data(load, labels):
    frame = pd.DataFrame({"text": [f"row, {row}" for row in range(60)], "y": (labels * 30)[:60]})
    options = {"validation_fraction": 0.3, "max_train_samples": 20, "train_on_all": False}
    file = load(frame.to_csv(index=False), **options)
    memory, _ = fit(frame["text"], frame["y"], isinstance(labels[0], float), **options)
    assert memory.schema == file.schema
    for name, examples in file.splits.items():
        assert memory.splits[name].texts == examples.texts
        assert memory.splits[name].labels.tobytes() == examples.labels.tobytes()


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        ("xyz", list("aba"), "not one str"),
        ([], [], "no rows"),
        (["x", None, "z"], list("aba"), "row 2 .* None for a text"),
        (pd.Series(["x", np.nan, "z"]), list("aba"), "row 2 .* nan for a text"),
        ([("x", "y", "z")] * 3, list("aba"), "3 columns"),
        (TEXTS, list("ab"), "3 texts and 2 labels"),
        (TEXTS, None, "not one NoneType"),
        (TEXTS, [0.5, 1, 2], "TextRegressor"),
        (TEXTS, pd.Series([1, None, 0], dtype="Int64"), "row 2 has no label"),
        (TEXTS, np.array([[0, 1], [1, np.nan], [0, np.nan]]), "row 3: .* holds 1 or 0"),
    ],
)
def test_bad_input_is_named(texts, labels, message):
    with pytest.raises(UserError, match=message):
        fit(texts, labels)
