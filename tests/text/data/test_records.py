import json

import pytest

from brownne_hf.errors import UserError

RECORDS = [{"text": "007", "label": "a"}, {"label": "b", "text": "one\u2028line", "extra": [1]}]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
SAVED = {
    "lines": "\n".join(LINES),
    "windows lines": "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n",
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "wrapped": json.dumps({"version": 1, "data": RECORDS}, indent=2),
    "wrapped, opening with a value": '{"version": 1,\n"data": ' + json.dumps(RECORDS) + "}",
    "columns": json.dumps({"text": ["007", "one\u2028line"], "label": ["a", "b"]}),
    "pandas": json.dumps({"text": {"0": "007", "1": "one\u2028line"}, "label": {"1": "b", "0": "a"}}),
}


@pytest.mark.parametrize("name", ["rows.json", "rows.jsonl"])
@pytest.mark.parametrize("form", SAVED)
def test_every_shape_of_json_gives_the_same_rows(load, spelled, form, name):
    assert spelled(load(SAVED[form], name)) == [("007", "a"), ("one\u2028line", "b")]


def test_numbers_and_booleans_are_read_as_json_spells_them(load, spelled):
    data = load('{"text": 12, "label": true}\n{"text": "b", "label": false}\n', "rows.jsonl")
    assert spelled(data) == [("12", "true"), ("b", "false")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "b", "label": "y",}', "line 2 is not valid JSON"),
        ('["b", "y"]', "line 2 is .* not an object"),
        ('{"text": "b"}', "line 2 has no label"),
        ('{"text": "b", "label": NaN}', "line 2 has no label"),
        ('{"text": null, "label": "y"}', "line 2 has no text"),
        ('{"text": ["b", "c"], "label": "y"}', "line 2: .* not one text"),
        ('{"text": "b", "label": [{"id": 1}]}', "line 2: .* neither one label nor"),
        (r'{"text": "cut \ud83d", "label": "y"}', "line 2: .* surrogate"),
    ],
)
def test_a_bad_line_is_named(load, line, message):
    with pytest.raises(UserError, match=message):
        load('{"text": "a", "label": "x"}\n' + line, "rows.jsonl")


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "empty"), ("[]", "no rows"), (json.dumps({"train": RECORDS, "test": RECORDS}), "several tables")],
)
def test_a_document_without_one_table_is_refused(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content, "rows.json")
