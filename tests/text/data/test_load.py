import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from brownne_hf.errors import UserError
from brownne_hf.text.data import rows
from brownne_hf.text.data.examples import Schema
from brownne_hf.text.data.load import load_data
from brownne_hf.text.data.options import DataOptions
from brownne_hf.text.data.table import MAX_TEXT_CHARACTERS
from brownne_hf.text.objectives import MultiLabel, Regression, SingleLabel

HUNDRED = "text,label\n" + "".join(f"row {row},{'ab'[row % 2]}\n" for row in range(100))


def test_a_fifth_is_held_out_and_the_user_is_told(load):
    data = load(HUNDRED + "alone,c\n", train_on_all=False)
    assert (len(data.train), len(data.validation["validation"])) == (81, 20)
    assert "alone" in data.train.texts[0]
    assert "Held out 20 of 101 rows" in " ".join(data.notes)
    assert 'never scored: "c"' in " ".join(data.notes)


def test_data_seed_fixes_the_split_across_seeds(load):
    first, second = (load(HUNDRED, seed=seed, data_seed=0, train_on_all=False) for seed in (1, 2))
    assert first.train.texts == second.train.texts


def test_sampling_the_training_rows_leaves_the_validation_rows_alone(load):
    full = load(HUNDRED, train_on_all=False)
    part = load(HUNDRED, train_on_all=False, train_fraction=0.5, max_train_samples=30)
    assert len(part.train) == 30
    assert part.validation["validation"].texts == full.validation["validation"].texts


def test_overlap_between_files_is_reported_not_refused(load, write):
    data = load(HUNDRED, validation_file=write("text,label\nnew,a\nROW 3,b\n", "dev.csv"))
    assert len(data.validation["validation"]) == 2
    assert "dev.csv shares 1 of its 2 texts with the training rows (first at line 3)" in data.notes[-1]


def test_a_last_fit_trains_on_the_validation_file_too(load, write):
    data = load(HUNDRED, validation_file=write("text,label\nnew,b\n", "dev.csv"), train_on_all=True)
    assert (len(data.train), data.train.texts[0][-1], data.train.labels[-1]) == (101, "new", 1)
    assert data.validation == {}


@pytest.mark.parametrize(("content", "labels"), [("text\nx\n", None), ("text,label\nx,b\n", [1])])
def test_a_test_file_may_have_labels_or_not(load, write, content, labels):
    test = load(HUNDRED, test_file=write(content, "test.csv")).test["test"]
    assert test.texts == (["x"],)
    np.testing.assert_equal(test.labels, labels)


def test_too_few_rows_to_split_are_refused(load):
    with pytest.raises(UserError, match="`train_on_all`"):
        load("text,label\nx,a\ny,b\n", train_on_all=False)


def test_too_many_rows_are_refused(load, monkeypatch):
    monkeypatch.setattr(rows, "MAX_TRAINING_ROWS", 99)
    with pytest.raises(UserError, match="more than 99 rows"):
        load(HUNDRED)


def test_an_unknown_format_is_refused(load):
    with pytest.raises(UserError, match="Unpack an archive"):
        load(b"PK", "rows.zip")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_one_limit_on_a_texts_size_holds_in_every_format(load, suffix):
    def saved(size):
        frame = pd.DataFrame({"text": ["x" * size, "y"], "label": ["a", "b"]})
        if suffix == "parquet":
            return frame.to_parquet()
        if suffix == "jsonl":
            return frame.to_json(orient="records", lines=True)
        return frame.to_csv(sep="," if suffix == "csv" else "\t")

    assert len(load(saved(MAX_TEXT_CHARACTERS), f"rows.{suffix}").train.texts[0][0]) == MAX_TEXT_CHARACTERS
    with pytest.raises(UserError, match="longer than the limit of 1,000,000"):
        load(saved(MAX_TEXT_CHARACTERS + 1), f"rows.{suffix}")


def test_rows_keep_their_lines_through_a_split(load):
    for part in load(HUNDRED, train_on_all=False, max_train_samples=30).splits.values():
        assert part.texts[0] == [f"row {line - 2}" for line in part.lines]


@pytest.mark.parametrize(
    "objective", [SingleLabel(("a", "b")), Regression(("label",)), MultiLabel(("a", "b"), "|")]
)
def test_a_schema_survives_json(objective):
    schema = Schema(("premise", "hypothesis"), "label", objective, ignore_labels=("-",))
    assert Schema.from_dict(json.loads(json.dumps(schema.to_dict()))) == schema


@pytest.mark.parametrize(
    ("names", "objective"), [(["a", "b"], SingleLabel(("a", "b"))), (None, Regression(("stars",)))]
)
def test_the_first_versions_schema_is_still_read_and_written(names, objective):
    stored = {"text_columns": ["text"], "label_column": "stars", "label_names": names}
    assert Schema.from_dict(stored) == Schema(("text",), "stars", objective)
    assert stored.items() <= Schema.from_dict(stored).to_dict().items()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "No data was named"),
        ({"train_file": "x", "dataset_name": "x"}, "`dataset_name` cannot be used with `train_file`"),
        ({"train_file": "absent.csv"}, "no such file"),
        ({"train_file": "."}, "that is a folder"),
        ({"encoding": "hex"}, "`encoding='hex'`: it must be an encoding"),
        ({"do_regression": True, "label_separator": "|"}, "cannot be used with `do_regression`"),
        ({"train_fraction": float("nan")}, "`train_fraction=nan`: it must be above 0"),
        ({"train_on_all": True, "max_train_samples": 9}, "cannot be used with"),
    ],
)
def test_bad_options_are_refused_before_anything_is_read(flags, message):
    with pytest.raises(UserError, match=message):
        load_data(DataOptions(**flags), 0)


def test_reading_files_imports_no_heavy_library():
    code = (
        "import sys, brownne_hf.text.data.options; assert 'numpy' not in sys.modules;"
        "import brownne_hf.text.data.memory, brownne_hf.text.data.streaming;"
        "assert not {'torch', 'datasets', 'pyarrow', 'scipy', 'sklearn', 'glue_tasks'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[3]).returncode == 0
