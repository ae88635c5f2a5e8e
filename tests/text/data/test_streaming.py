import csv
import io
import json

import numpy as np
import pytest

from brownne_hf.errors import UserError
from brownne_hf.text.data import streaming
from brownne_hf.text.data.examples import Examples, Schema
from brownne_hf.text.data.prediction_files import write_examples
from brownne_hf.text.objectives import MultiLabel, Regression


def column(text, name):
    return [row[name] for row in csv.DictReader(io.StringIO(text, newline=""))]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_ROWS", 2)


@pytest.mark.parametrize(
    ("content", "texts", "lines"),
    [
        ('text\nx\n""\n \n\n\ny\n\n', ["x", "", " ", "", "", "y"], "234567"),
        ("text,id\nx,1\n,\n\n,3\n", ["x", "", ""], "235"),
    ],
)
def test_empty_texts_keep_their_rows(predict, content, texts, lines):
    found, written = predict(content)
    assert (column(written, "text"), column(written, "line")) == (texts, list(lines))
    assert (found.rows, found.labelled) == (len(texts), False)
    assert "empty text" in found.notes[0] and "correct" not in written


def test_only_rows_with_a_known_label_are_marked_right_or_wrong(predict):
    found, written = predict("text,label\nw,A\nx,\ny,c\nz,b\n")
    assert column(written, "correct") == ["true", "", "", "false"]
    assert "left out of the scores: 1. The first is new.csv, line 4" in found.notes[0]


def test_a_row_of_totals_is_not_scored(predict):
    _, written = predict("text,label\nx,1.5\nTotal,2\ny,2\nTotal,5.5\n", objective=Regression(("label",)))
    assert column(written, "error") == ["-1.5", "-2.0", "-2.0", ""]


def test_copied_cells_keep_their_values_and_formulas_are_disarmed(predict):
    kept = ["-5", "-1,234.50", "-5%", "  indented", "\tx", "-", "+49 30 1234", "-$3", "-2 kg", "007"]
    formulas = ["=1+1", "@home", "-1+A1", "+cmd|' /C calc'!A0", " =A1", "-SUM(A1)"]
    content = io.StringIO()
    csv.writer(content).writerows([["text", "kept"], *(["t", cell] for cell in kept + formulas)])
    assert column(predict(content.getvalue())[1], "kept") == kept + [f"'{cell}" for cell in formulas]
    lines = predict(content.getvalue(), suffix=".jsonl")[1].splitlines()
    assert [json.loads(line)["kept"] for line in lines] == kept + formulas


def test_the_model_reads_a_text_as_in_training_while_its_copy_keeps_the_spaces(predict):
    chunk = next(predict('text,id\n  x,1\n" y", "2,3"\n')[0].chunks())
    assert (chunk.examples.texts, chunk.cells) == ((["x", " y"],), [["  x", "1"], [" y", "2,3"]])


def test_unnamed_and_clashing_columns_get_short_names_and_lose_nothing(predict):
    content = f"text,line,line{',' * 5000}\nx,1,2{',' * 5000}\n"
    assert predict(content)[1].startswith(f"text,input_line,input_line_3{',' * 5001}prediction,")
    record = json.loads(predict(content, suffix=".jsonl")[1])
    assert len(record) == 5008 and max(map(len, record)) < 20


def test_a_bad_row_is_met_before_any_is_predicted(predict):
    with pytest.raises(UserError, match="line 5 has 2 cells"):
        predict("text\nw\nx\ny\nz,z\n")


def test_a_runs_own_predictions_name_labels_and_lines():
    file, schema = io.StringIO(), Schema(("text",), "labels", MultiLabel(("a", "b")))
    examples = Examples((["x"],), np.float32([[1, 1]]), np.array([7]))
    write_examples(file, examples, np.float32([[np.log(3), 0]]), schema)
    assert file.getvalue().splitlines() == [
        "text,labels,prediction,confidence,correct,probability_a,probability_b,line",
        'x,"[""a"", ""b""]","[""a""]",0.5,false,0.75,0.5,7',
    ]
