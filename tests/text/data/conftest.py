import io

import numpy as np
import pytest

from brownne_hf.text.data.examples import Schema
from brownne_hf.text.data.files import open_table
from brownne_hf.text.data.load import load_data
from brownne_hf.text.data.options import DataOptions, FileOptions
from brownne_hf.text.data.prediction_files import Chunk, write_table
from brownne_hf.text.data.streaming import added_columns, survey
from brownne_hf.text.objectives import SingleLabel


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
        return load_data(DataOptions(train_file=write(content, name), **flags), seed)

    return load


@pytest.fixture
def spelled():
    """The training rows as tuples of texts and a label name or score."""

    def spelled(data):
        labels = data.schema.objective.spell(data.train.labels)
        return list(zip(*data.train.texts, labels, strict=True))

    return spelled


@pytest.fixture
def predict(write):
    """Predict a file with outputs of zero, and return its survey and the text that is written."""

    def predict(content, name="new.csv", objective=None, suffix=".csv", schema=None, **flags):
        schema = schema or Schema(("text",), "label", objective or SingleLabel(("a", "b")))
        options = FileOptions(**flags)
        table = open_table(write(content, name), options)
        found = survey(table, schema, options)

        def answer(chunk):
            outputs = np.zeros((len(chunk.cells), len(schema.objective.names)), np.float32)
            return Chunk(chunk.cells, added_columns(chunk, outputs, schema, found.labelled))

        file = io.StringIO(newline="")
        write_table(file, suffix, table.columns, map(answer, found.chunks()))
        return found, file.getvalue()

    return predict
