import socket
from pathlib import Path

import datasets
import huggingface_hub
import pytest

from brownne_hf.errors import UserError
from brownne_hf.text.data.load import load_data
from brownne_hf.text.data.options import DataSettings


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
    data = load_data(DataSettings(**files), 0)
    assert data.schema.label_names == ("yes", "no")
    assert data.validation["validation"].labels.tolist() == [1, 1, 0]
    assert data.test["test"].labels is None


def test_a_damaged_parquet_file_is_refused(load, dataset):
    with pytest.raises(UserError, match="cannot be read as Parquet"):
        load((dataset / "train.parquet").read_bytes()[:-20], "rows.parquet")


def test_a_data_set_is_scored_on_its_validation_split_and_its_test_split_is_left_alone(dataset):
    data = load_data(DataSettings(dataset_name=str(dataset)), 0)
    assert data.schema.label_names == ("yes", "no")
    assert (len(data.train), data.validation["validation"].labels.tolist(), data.test) == (20, [1, 1, 0], {})


@pytest.mark.parametrize(
    ("name", "message"), [("dev", 'Its splits are "train"'), ("test", "row 1 has no label")]
)
def test_a_split_that_cannot_be_scored_is_refused(dataset, name, message):
    with pytest.raises(UserError, match=message):
        load_data(DataSettings(dataset_name=str(dataset), validation_split_name=name), 0)


def test_an_unreachable_hub_is_not_retried_and_the_error_names_data_dir(cache, monkeypatch):
    def unreachable(*_, **__):
        raise socket.gaierror

    downloads = []
    monkeypatch.setattr(huggingface_hub, "dataset_info", unreachable)
    monkeypatch.setattr(huggingface_hub.HfApi, "hf_hub_download", lambda *_, **__: downloads.append(1))
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    with pytest.raises(UserError, match=r"nyu-mll/glue \(rte\).*the Hub cannot be reached.*--data_dir"):
        load_data(DataSettings(task_name="rte"), 0)
    assert (downloads, datasets.config.HF_HUB_OFFLINE) == ([], False)


def test_the_hubs_glue_equals_glues_own_files(shared_data, cache, monkeypatch):
    def local(name, config):
        assert name == "nyu-mll/glue"
        return load_dataset(str(Path(shared_data, "glue_hub", config)))

    load_dataset = datasets.load_dataset
    monkeypatch.setattr(datasets, "load_dataset", local)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    hub = load_data(DataSettings(task_name="rte"), 0)
    files = load_data(DataSettings(task_name="rte", data_dir=str(shared_data / "glue")), 0)
    assert hub.train.texts == files.train.texts
    assert hub.train.labels.tolist() == files.train.labels.tolist()
