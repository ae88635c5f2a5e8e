import csv
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from brownne_hf.errors import UserError
from brownne_hf.text.data.delimited import MAX_CELL_CHARACTERS, read_delimited

ROWS = [("Good, cheap", "pos"), ("Café; bad", "neg")]
SAVED = {
    "plain": 'text,label\n"Good, cheap",pos\nCafé; bad,neg\n',
    "no last line end": 'text,label\n"Good, cheap",pos\nCafé; bad,neg',
    "windows": '\ufefftext,label\r\n"Good, cheap",pos\r\nCafé; bad,neg\r\n',
    "old mac": 'text,label\r"Good, cheap",pos\rCafé; bad,neg\r',
    "semicolons": 'text;label\nGood, cheap;pos\n"Café; bad";neg\n',
    "separator line": 'sep=;\ntext;label\nGood, cheap;pos\n"Café; bad";neg\n',
    "tabs": "text\tlabel\nGood, cheap\tpos\nCafé; bad\tneg\n",
    "bars": "text|label\nGood, cheap|pos\nCafé; bad|neg\n",
    "all quoted": '"text"\t"label"\n"Good, cheap"\t"pos"\n"Café; bad"\t"neg"\n',
    "spaces": 'label, text\npos , "Good, cheap"\nneg, Café; bad\n',
    "capitals": 'TEXT , Label\n"Good, cheap",pos\nCafé; bad,neg\n',
    "empty rows": '\ntext,label\n\n"Good, cheap",pos\n,\nCafé; bad,neg\n , \n',
    "title": 'Reviews of May,\n\ntext,label\n"Good, cheap",pos\nCafé; bad,neg\n',
    "trailing separator": 'text,label,\n"Good, cheap",pos,\nCafé; bad,neg,,\n',
    "pandas index": ',text,label\n0,"Good, cheap",pos\n1,Café; bad,neg\n',
}


@pytest.mark.parametrize("name", ["rows.csv", "ROWS.TSV"])
@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_a_table_gives_the_same_rows(load, spelled, form, name):
    assert spelled(load(SAVED[form], name)) == ROWS


def test_a_skipped_title_is_reported(load):
    assert any("line 1" in note and "Reviews of May" in note for note in load(SAVED["title"]).notes)


def test_words_that_pandas_would_convert_stay_text(load, spelled):
    words = ["NA", "null", "None", "007", "7"]
    data = load("text,label\n" + "".join(f"{word},{word}\n" for word in words))
    assert spelled(data) == [(word, word) for word in words]


@pytest.mark.parametrize(
    "texts",
    [
        ['"Stop, he said', "nothing", 'a nail of 5"'],
        ['"Never closed', "second", "third"],
        ['"Yes," she said', "second", "third"],
        ['"Hello"', 'a 5" nail', "third"],
    ],
)
@pytest.mark.parametrize("line", ["{0}\t{1}\n", "{1}\t{0}\n"])
def test_bare_quotes_in_a_tsv_are_text_and_lose_no_row(load, spelled, texts, line):
    rows = list(zip(texts, "abc", strict=True))
    content = "".join(line.format(*row) for row in [("text", "label"), *rows])
    assert spelled(load(content, "rows.tsv")) == rows


def test_a_tsv_from_a_spreadsheet_is_unquoted(load, spelled):
    data = load('text\tlabel\n"She said ""no"""\ta\n"two\nlines"\tb\n', "rows.tsv")
    assert spelled(data) == [('She said "no"', "a"), ("two\nlines", "b")]


@given(st.lists(st.text('ab ,;|"\n\té', min_size=1).map(lambda text: f"x{text}"), min_size=1, max_size=6))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, texts):
    rows = [[text, "label"] for text in texts]
    content = io.StringIO()
    csv.writer(content).writerows([["a", "b"], *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(content.getvalue().encode())
    assert [cells for _, cells in read_delimited(path).rows()] == rows


def test_a_file_without_a_header_keeps_its_first_row(load, spelled):
    assert spelled(load('pos,"Good, cheap"\nneg,Café; bad\n', column_names=("label", "text"))) == ROWS


def test_a_plain_list_of_texts_is_one_column_whatever_its_punctuation(write):
    table = read_delimited(Path(write("Good, cheap\nSlow, dear\n", "texts.txt")), ("text",))
    assert [cells for _, cells in table.rows()] == [["Good, cheap"], ["Slow, dear"]]


def test_a_long_text_is_read_whole(load):
    assert len(load(f"text,label\n{'x' * 200_000},a\ny,b\n").train.texts[0][0]) == 200_000


REFUSED = {
    "empty": ("", "rows.csv is empty"),
    "header only": ("text,label\n", "no rows"),
    "no header": ("Good,pos\nBad,neg\n", "--column_names"),
    "bare comma": ("text,label\nfine,a\nGood, cheap,b\n", "line 3 has 3 cells.*comma"),
    "open quote": ('text,label\nfine,a\n"Good,b\nBad,a\n', "line 3: a cell opens with a quote"),
    "header twice": ("text,label\na,x\ntext,label\nb,y\n", "line 3 repeats the header"),
    "lines counted": ('text,label\n"two\nlines",a\n\nb,\n', "line 5 has no label"),
    "windows-1252": ("text,label\na,x\nCafé,y\n".encode("cp1252"), "line 3 is not UTF-8"),
    "utf-16": ("text,label\na,x\n".encode("utf-16"), "not UTF-8"),
    "utf-16 unmarked": ("text,label\na,x\n".encode("utf-16-le"), "not UTF-8"),
    "huge cell": (f"text,label\n{'x' * (MAX_CELL_CHARACTERS + 1)},a\n", "line 2: a cell is longer"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(load, fault):
    content, message = REFUSED[fault]
    with pytest.raises(UserError, match=message):
        load(content)
