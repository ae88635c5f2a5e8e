import pytest

from brownne_hf.text.data.load import load_data
from brownne_hf.text.data.options import DataSettings


@pytest.fixture
def write(tmp_path):
    def write(content, name="rows.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


@pytest.fixture
def load(write):
    """Load a training file whole, unless the flags ask for validation rows."""

    def load(content, name="rows.csv", seed=0, **flags):
        flags.setdefault("train_on_all", "validation_file" not in flags)
        return load_data(DataSettings(train_file=write(content, name), **flags), seed)

    return load


@pytest.fixture
def spelled():
    """The training rows as tuples of texts and a label name or score."""

    def spelled(data):
        names = data.schema.label_names
        labels = [names[label] if names else label for label in data.train.labels.tolist()]
        return list(zip(*data.train.texts, labels, strict=True))

    return spelled
