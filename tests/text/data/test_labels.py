import json

import numpy as np
import pytest

from brownne_hf.errors import UserError


def table(labels, separator="\t", column="label"):
    return f"text{separator}{column}\n" + "".join(f"t{row}{separator}{x}\n" for row, x in enumerate(labels))


@pytest.mark.parametrize(
    ("labels", "flags", "names", "ids"),
    [
        (["spam", "ham", "spam"], {}, ("ham", "spam"), [1, 0, 1]),
        (["10", "2", "-1"], {}, ("-1", "2", "10"), [2, 1, 0]),
        (["1.0", "0.0", "1", "1.000e+00"], {}, ("0", "1"), [1, 0, 1, 1]),
        (["Good", "good ", "good", "bad"], {}, ("bad", "good"), [1, 1, 1, 0]),
        (["A", "a"], {"do_classification": True}, ("A", "a"), [0, 1]),
        (["1.1", "1.10"], {"do_classification": True}, ("1.1", "1.10"), [0, 1]),
        (["food, drink", "travel"], {}, ("food, drink", "travel"), [0, 1]),
        ([*range(120)] * 2, {}, tuple(map(str, range(120))), [*range(120)] * 2),
        (["-1", "0", "1"], {}, ("-1", "0", "1"), [0, 1, 2]),
        (["-1", "1"], {}, ("-1", "1"), [0, 1]),
        (["-2", "-1", "0", "1", "2"], {}, ("-2", "-1", "0", "1", "2"), [0, 1, 2, 3, 4]),
        (["+", "-", "0"], {}, ("0", "+", "-"), [1, 2, 0]),
        (['["spam"]', "['ham']", "spam"], {}, ("ham", "spam"), [1, 0, 1]),
        (['["b"]', '["a", "b"]'], {"do_classification": True}, ('["a", "b"]', '["b"]'), [1, 0]),
    ],
)
def test_classes_are_named_as_written_and_sorted(load, labels, flags, names, ids):
    data = load(table(labels), **flags)
    assert data.schema.objective.classes == names
    assert data.train.labels.dtype == np.int64
    assert data.train.labels.tolist() == ids


@pytest.mark.parametrize(
    ("content", "flags", "scores"),
    [
        (table(["3", "-0.5", "2.5e-1"]), {}, [3, -0.5, 0.25]),
        (table(["1", "5", "3"]), {"do_regression": True}, [1, 5, 3]),
        (table(["3,5", "1,250", "2"], ";"), {}, [3.5, 1.25, 2]),
        (table(["3,5", "2"]), {"decimal_comma": True}, [3.5, 2]),
        (table(["1.250", "980", "2.000,5"], ";"), {"decimal_comma": True}, [1250, 980, 2000.5]),
        (table(["1.250", "980", "2,000.5"], ";"), {"decimal_point": True}, [1.25, 980, 2000.5]),
        (table(["1.250", "0.500"], ";"), {}, [1.25, 0.5]),
        (table(["1.250", "3.000"]), {}, [1.25, 3]),
    ],
)
def test_scores_are_a_regression_even_where_they_look_like_integers(load, content, flags, scores):
    data = load(content, **flags)
    assert data.schema.objective.classes is None
    assert data.train.labels.dtype == np.float32
    assert data.train.labels.tolist() == scores


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table(["a", "", "b", " "]), r"line 3 has no label.*1 more \(5\)"),
        (table(["a", "a", "A"]), 'every row, from line 2 to 4, has the label "a"'),
        (table(["0.5", "1.5", "n/a"]), 'line 4: the label "n/a" is not a plain number'),
        (table(["0.5", "1.5", "1e30"]), "line 4: .* limit"),
        (table(["3,5", "2"]), "line 2: .* `decimal_comma`"),
        (table(["1,250", "2,000"], ";"), "line 2: .* `decimal_comma`"),
        (table(["3,5", "1.250"], ";"), "line 3: .* decimal commas"),
        (table(["0.5", "1.5"]) + "Total\t2.0\n", "line 4 looks like a row of totals"),
        (table(["980", "1.250"], ";"), "line 3: .*`decimal_comma`.*`decimal_point`"),
        (table(["980", "1.000", "2.000"], ";"), "line 3: .*`decimal_comma`"),
        (table(["980", "1.250"]), "line 3: .*`decimal_comma`"),
        (table(["1", "2", "2"]) + "Total\t5\n", "line 5 looks like a row of totals"),
        (table(["red", "blue"] * 20 + ["red|blue"]), r"line 42: .*`label_separator='\|'`"),
        (table(['["red"]', '["blue"]', "[]"]), "line 4: .*`do_multi_label`"),
        (table(["1", "2", "1,2"]), "line 4: .* multi-label"),
        (table(range(100, 200, 2)), "`do_regression` for scores"),
        (table([*range(30)] * 3, column="score"), "`do_regression` for scores"),
        (table(f"user{number}" for number in range(50)), "50 different labels in 50 rows"),
        (table([f"c{number}" for number in range(1001)] * 2), "the limit is 1,000"),
    ],
    ids=lambda value: value[:30],
)
def test_labels_that_cannot_be_trained_on_are_named(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content)


def test_choices_about_labels_are_reported(load):
    assert "`do_regression`" in " ".join(load(table("12345")).notes)
    notes = " ".join(load(table(["good", "Good", "bad", "bad", "bda"])).notes)
    assert '"good" and "Good", read as one class' in notes
    assert 'only one row has "bda" (first at line 6)' in notes


def test_validation_labels_take_the_training_ids(load, write):
    data = load(table(["false", "maybe", "true"]), validation_file=write(table(["TRUE", "maybe"]), "dev.tsv"))
    assert data.validation["validation"].labels.tolist() == [2, 1]


def test_a_validation_label_never_seen_in_training_is_named_with_its_row(load, write):
    with pytest.raises(UserError, match=r'dev.tsv, line 3: the label "c" was never seen.*"a" and "b"'):
        load(table("ab"), validation_file=write(table("ac"), "dev.tsv"))


@pytest.mark.parametrize(
    ("real", "mark"),
    [
        (["entailment", "neutral"], "-"),
        (["good", "bad"], "?"),
        (["good", "bad"], "N/A"),
        (["good", "bad"], "unlabeled"),
        (["good", "bad"], "-1"),
        (["0", "1", "2"], "-1"),
        (["0.0", "1.0", "2.0"], "-1.0"),
        (["0", "1"], "-100"),
        (["1", "2", "3"], "99"),
        (["0.5", "1.5", "2.0", "3.5", "5.0"], "-1.0"),
    ],
)
def test_a_mark_for_no_label_is_never_trained_on_unasked(load, real, mark):
    content = table([mark, *real])
    with pytest.raises(UserError, match=r"line 2: .* no label.*`ignore_labels=\['.+'\]`"):
        load(content)
    data = load(content, ignore_labels=(mark,))
    assert data.train.lines.tolist() == list(range(3, len(real) + 3))
    assert "left out 1 rows" in data.notes[0]
    assert mark in load(content, do_classification=True).schema.objective.names


def test_ignored_labels_are_left_out_of_validation_too(load, write):
    data = load(table("ab"), validation_file=write(table(["-", "", "b"]), "dev.tsv"), ignore_labels=("-", ""))
    assert data.validation["validation"].texts == (["t2"],)


def annotated(**extra):
    rows = [("a", "accept"), ("b", "reject"), ("b", "accept"), ("a", "ignore")]
    return "\n".join(json.dumps({"text": "t", "label": x, "answer": answer, **extra}) for x, answer in rows)


def test_prodigys_rejected_and_skipped_rows_are_neither_trained_on_nor_scored(load, predict):
    data = load(annotated(_task_hash=1), "rows.jsonl")
    assert data.train.lines.tolist() == [1, 3]
    assert "left out 2 rejected or skipped rows" in data.notes[0]
    found, _ = predict(annotated(), "new.jsonl", schema=data.schema)
    assert next(found.chunks()).known.tolist() == [True, False, True, False]


def test_a_verdict_from_an_unknown_tool_is_asked_about(load):
    with pytest.raises(UserError, match=r'line 2 has "reject" in column "answer".*`rejected_rows='):
        load(annotated(), "rows.jsonl")
    sizes = [len(load(annotated(), "rows.jsonl", rejected_rows=way).train) for way in ("drop", "keep")]
    assert sizes == [2, 4]
    assert len(load(annotated(), "rows.jsonl", label_column_name="answer").train) == 4
