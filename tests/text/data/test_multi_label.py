import numpy as np
import pytest

from brownne_hf.errors import UserError
from brownne_hf.text.data.load import load_data
from brownne_hf.text.data.options import DataOptions

LABELS = [[1, 0], [1, 1], [0, 0], [0, 1]]


def table(*cells, header="labels"):
    return f"text\t{header}\n" + "".join(f"t{row}\t{cell}\n" for row, cell in enumerate(cells))


TICKS = {"label_column_names": ("big cat", "dog")}
FORMS = {
    "json": (table('["big cat"]', '["dog", "big cat"]', "[]", '["dog"]'), {}),
    "python": (table("['big cat']", "['dog', 'big cat']", "[]", "['dog']"), {}),
    "numpy": (table("['big cat']", "['dog' 'big cat']", "[]", "['dog']"), {}),
    "sets and tuples": (table("{'big cat'}", "('dog', 'big cat')", "[]", "('dog',)"), {}),
    "typed": (table("big cat", "[dog, big cat]", "[]", "dog"), {}),
    "spacy": (table(*(str({"big cat": cat, "dog": dog}) for cat, dog in LABELS)), {}),
    "bars": (table("big cat", "dog|big cat", "", "dog"), {}),
    "commas": (table("big cat", "dog, big cat", "", "dog"), {}),
    "named separator": (table("big cat", "dog + big cat", "", "dog"), {"label_separator": "+"}),
    "columns": (table("1\t0", "1.0\tTRUE", "0\t0", "\tx", header="big cat\tdog"), TICKS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_writing_several_labels_gives_the_same_rows(load, predict, form):
    content, flags = FORMS[form]
    data = load(content, "rows.tsv", **flags)
    assert (data.schema.objective.kind, data.schema.objective.names) == ("multi_label", ("big cat", "dog"))
    assert (data.train.labels.tolist(), data.train.labels.dtype) == (LABELS, np.float32)
    chunk = next(predict(content, "new.tsv", schema=data.schema)[0].chunks())
    assert chunk.known.all() and chunk.labels.tolist() == LABELS


def test_lists_of_zeros_and_ones_are_vectors_not_ids(load):
    assert load(table(*LABELS), "rows.tsv").train.labels.tolist() == LABELS
    assert load(table([0], [0, 1], [], [1]), "rows.tsv").train.labels.tolist() == LABELS


def test_lists_of_one_or_none_are_multi_label_when_asked(load):
    data = load(table('["a"]', "[]", '["b"]'), "rows.tsv", do_multi_label=True)
    assert data.train.labels.tolist() == [[1, 0], [0, 0], [0, 1]]


def test_a_column_left_empty_is_not_scored_as_rows_without_labels(load, predict):
    found, _ = predict(table("", ""), "new.tsv", schema=load(FORMS["bars"][0], "rows.tsv").schema)
    assert not found.labelled and not next(found.chunks()).known.any()


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (FORMS["columns"][0], {}, r"`label_column_names=\['big cat', 'dog'\]`"),
        (table("1\t0", "2\t0", header="big cat\tdog"), TICKS, 'line 3: column "big cat" holds "2"'),
        (table("1\t0", "0\t", header="big cat\tdog"), TICKS, 'line 3: column "dog" holds ""'),
        (table('["a", "b"]', "", '["b"]'), {}, "line 3 has no label"),
        (table("a|b", "a", "b", "-"), {}, "line 5: .* no label"),
    ],
)
def test_what_is_in_doubt_is_refused(load, content, flags, message):
    with pytest.raises(UserError, match=message):
        load(content, "rows.tsv", **flags)


def test_nlu_plus_plus_is_read_whole(shared_data):
    files = {f"{name}_file": str(shared_data / f"few_rows/nlupp/{name}.jsonl") for name in ("train", "test")}
    data = load_data(DataOptions(**files, train_on_all=True), 0)
    assert data.train.labels.shape == (1450, 48)
    expected = [["repeat"], ["change"], [], ["change", "less_lower_before"]]
    assert data.schema.objective.spell(data.test["test"].labels[:4]) == expected
