import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from brownne_hf.errors import UserError
from brownne_hf.text.data import rows
from brownne_hf.text.data.examples import Schema
from brownne_hf.text.data.load import load_data
from brownne_hf.text.data.options import DataSettings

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
    with pytest.raises(UserError, match="--train_on_all"):
        load("text,label\nx,a\ny,b\n", train_on_all=False)


def test_too_many_rows_are_refused(load, monkeypatch):
    monkeypatch.setattr(rows, "MAX_TRAINING_ROWS", 99)
    with pytest.raises(UserError, match="more than 99 rows"):
        load(HUNDRED)


def test_an_unknown_format_is_refused(load):
    with pytest.raises(UserError, match="CSV UTF-8"):
        load(b"PK", "rows.xlsx")


@pytest.mark.parametrize("names", [("a", "b"), None])
def test_a_schema_survives_json(names):
    schema = Schema(("premise", "hypothesis"), "label", names)
    assert Schema.from_dict(json.loads(json.dumps(asdict(schema)))) == schema


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "No data was named"),
        ({"task_name": "rte", "dataset_name": "x"}, "--task_name and --dataset_name"),
        ({"task_name": "sst"}, "the tasks are mrpc"),
        ({"train_file": "absent.csv"}, "no such file"),
        ({"train_file": "."}, "that is a folder"),
        ({"task_name": "demo", "data_dir": "."}, "needs a GLUE --task_name"),
        ({"task_name": "rte", "data_dir": "absent"}, "no such folder"),
        ({"task_name": "rte", "do_regression": True}, "--do_regression cannot be used with --task_name"),
        ({"task_name": "rte", "train_fraction": float("nan")}, "--train_fraction nan: it must be above 0"),
        ({"task_name": "rte", "train_on_all": True, "max_train_samples": 9}, "cannot be used with"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_read(flags, message):
    with pytest.raises(UserError, match=message):
        DataSettings(**flags).check()


def test_resolved_settings_work_from_another_folder(write, monkeypatch, tmp_path):
    write(HUNDRED)
    monkeypatch.chdir(tmp_path)
    settings = DataSettings(train_file="rows.csv").resolved()
    monkeypatch.chdir(tmp_path.parent)
    assert len(load_data(settings, 0).train) == 80


def test_reading_files_imports_no_heavy_library():
    code = (
        "import sys, brownne_hf.text.data.options; assert 'numpy' not in sys.modules;"
        "import brownne_hf.text.data.load; assert not {'torch', 'datasets', 'pyarrow'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[3]).returncode == 0
