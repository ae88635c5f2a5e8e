import socket
from pathlib import Path

import datasets
import huggingface_hub
import pytest

from brownne_hf.errors import UserError
from brownne_hf.text.data.load import load_data
from brownne_hf.text.data.options import DataOptions
from glue_tasks.builtin import load_task
from glue_tasks.tasks import TASKS


def split(labels):
    features = datasets.Features(text=datasets.Value("string"), kind=datasets.ClassLabel(names=["yes", "no"]))
    columns = {"text": [f"row {row}" for row in range(len(labels))], "kind": labels}
    return datasets.Dataset.from_dict(columns, features)


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


@pytest.fixture
def dataset(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    for name, labels in {"train": [0, 1] * 10, "validation": [1, 1, 0], "test": [-1, -1]}.items():
        split(labels).to_parquet(tmp_path / "set" / f"{name}.parquet")
    return tmp_path / "set"


def test_parquet_keeps_its_class_names_in_their_order_and_withheld_labels_are_none(dataset):
    files = {f"{name}_file": str(dataset / f"{name}.parquet") for name in ("train", "validation", "test")}
    data = load_data(DataOptions(**files), 0)
    assert data.schema.objective.classes == ("yes", "no")
    assert data.validation["validation"].labels.tolist() == [1, 1, 0]
    assert data.test["test"].labels is None


def test_a_damaged_parquet_file_is_refused(load, dataset):
    with pytest.raises(UserError, match="cannot be read as Parquet"):
        load((dataset / "train.parquet").read_bytes()[:-20], "rows.parquet")


def test_a_data_set_is_scored_on_its_validation_split_and_its_test_split_is_left_alone(dataset):
    data = load_data(DataOptions(dataset_name=str(dataset)), 0)
    assert data.schema.objective.classes == ("yes", "no")
    assert (len(data.train), data.validation["validation"].labels.tolist(), data.test) == (20, [1, 1, 0], {})


@pytest.mark.parametrize(
    ("name", "message"), [("dev", 'Its splits are "train"'), ("test", "row 1 has no label")]
)
def test_a_split_that_cannot_be_scored_is_refused(dataset, name, message):
    with pytest.raises(UserError, match=message):
        load_data(DataOptions(dataset_name=str(dataset), validation_split_name=name), 0)


def test_an_unreachable_hub_is_not_retried_and_the_error_names_data_dir(cache, monkeypatch):
    def unreachable(*_, **__):
        raise socket.gaierror

    downloads = []
    monkeypatch.setattr(huggingface_hub, "dataset_info", unreachable)
    monkeypatch.setattr(huggingface_hub.HfApi, "hf_hub_download", lambda *_, **__: downloads.append(1))
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    with pytest.raises(UserError, match=r"nyu-mll/glue \(rte\).*the Hub cannot be reached.*`data_dir`"):
        load_task(TASKS["rte"], None, DataOptions(), 0)
    assert (downloads, datasets.config.HF_HUB_OFFLINE) == ([], False)


def test_the_hubs_glue_equals_glues_own_files(shared_data, cache, monkeypatch):
    def local(name, config):
        assert name == "nyu-mll/glue"
        return load_dataset(str(Path(shared_data, "glue_hub", config)))

    load_dataset = datasets.load_dataset
    monkeypatch.setattr(datasets, "load_dataset", local)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    hub = load_task(TASKS["rte"], None, DataOptions(), 0)
    files = load_task(TASKS["rte"], str(shared_data / "glue"), DataOptions(), 0)
    assert hub.train.texts == files.train.texts
    assert hub.train.labels.tolist() == files.train.labels.tolist()


@pytest.mark.parametrize("source", ["train_file", "dataset_name"])
def test_a_saved_data_set_keeps_its_splits_and_class_names(tmp_path, source):
    datasets.DatasetDict(train=split([0, 1] * 5), validation=split([1, 0])).save_to_disk(tmp_path / "set")
    test_file = str(tmp_path / "set" / "validation")
    data = load_data(DataOptions(**{source: str(tmp_path / "set")}, test_file=test_file), 0)
    assert data.schema.objective.classes == ("yes", "no")
    assert [part.labels.tolist() for part in data.splits.values()] == [[0, 1] * 5, [1, 0], [1, 0]]
    assert str(tmp_path) not in " ".join(data.notes)
    with pytest.raises(UserError, match="Name the folder of one"):
        load_data(DataOptions(train_file=test_file, validation_file=str(tmp_path / "set")), 0)


def test_withheld_rows_of_a_data_set_can_be_left_out(tmp_path):
    split([0, -1, 1]).save_to_disk(tmp_path)
    data = load_data(DataOptions(train_file=str(tmp_path), ignore_labels=("-1",), train_on_all=True), 0)
    assert data.train.lines.tolist() == [1, 3]


def test_a_list_of_class_labels_is_multi_label_with_its_names(load, spelled, tmp_path):
    labels = datasets.List(datasets.ClassLabel(names=["joy", "anger"]))
    features = datasets.Features(text=datasets.Value("string"), labels=labels)
    rows = datasets.Dataset.from_dict({"text": list("xyz"), "labels": [[1], [0, 1], []]}, features)
    rows.to_parquet(tmp_path / "set.parquet")
    data = load((tmp_path / "set.parquet").read_bytes(), "rows.parquet")
    assert spelled(data) == [("x", ["anger"]), ("y", ["joy", "anger"]), ("z", [])]
