import csv
import random

import pandas as pd
import pytest

from brownne_hf.errors import UserError
from brownne_hf.text.data.files import open_table
from brownne_hf.text.data.options import FileOptions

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
    assert any("line 1 is above the header" in note for note in load(SAVED["title"]).notes)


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


def test_mail_with_indented_lines_is_one_cell_each(load, spelled):
    content = 'a\t"Subject: bill\n\n\tplease help\n"\nb\t"Subject: late\n\tthanks"\n'
    data = load(content, "rows.tsv", column_names=("label", "text"))
    assert spelled(data) == [("Subject: bill\n\n\tplease help\n", "a"), ("Subject: late\n\tthanks", "b")]


def test_a_tsv_that_reads_both_ways_names_the_option_that_settles_it(load, spelled):
    content = 'text\tlabel\n"x\ta\ny"\tb\nz\ta\n'
    assert "`tsv_quotes='cells'`" in load(content, "rows.tsv").notes[0]
    assert spelled(load(content, "rows.tsv", tsv_quotes="cells")) == [("x\ta\ny", "b"), ("z", "a")]


@pytest.mark.parametrize(("separator", "name"), [(",", "rows.csv"), ("\t", "rows.tsv")])
@pytest.mark.parametrize("columns", [["text"], ["text", "label"], ["id", "note", "text"]])
def test_what_pandas_writes_is_read_back_row_for_row(write, separator, name, columns):
    pieces = ["word", "é", "NA", "007", " ", " ", ",", ";", "|", '"', "'", "\t", "\n", "\r\n", "\\"]
    for seed in range(150):
        draw = random.Random(seed)
        rows = [
            ["".join(draw.choices(pieces, k=draw.randrange(6))) for _ in columns]
            for _ in range(draw.randint(1, 12))
        ]
        style = {"quoting": draw.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL])}
        style["lineterminator"] = draw.choice(["\n", "\r\n"])
        content = pd.DataFrame(rows, columns=columns).to_csv(sep=separator, index=False, **style)
        table = open_table(write(content, name), FileOptions())
        assert (table.columns, table.notes) == (tuple(columns), ()), content
        assert [cells for _, cells in (table.verbatim or table.rows)()] == rows, content


@pytest.mark.parametrize("texts", [["a;b", "c;d", "e;f"], ["a;", "b;", "c;d"]])
def test_a_sign_that_every_text_holds_does_not_split_one_column(write, texts):
    table = open_table(write("\n".join(["text", *texts])), FileOptions())
    assert [text for _, (text,) in table.rows()] == texts


def test_a_file_without_a_header_keeps_its_first_row(load, spelled):
    assert spelled(load('pos,"Good, cheap"\nneg,Café; bad\n', column_names=("label", "text"))) == ROWS


def test_a_plain_list_of_texts_is_one_column_whatever_its_punctuation(write):
    table = open_table(write("Good, cheap\nSlow, dear\n", "texts.txt"), FileOptions(column_names=("text",)))
    assert [cells for _, cells in table.rows()] == [["Good, cheap"], ["Slow, dear"]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_named_encoding_is_read(load, spelled, encoding):
    assert spelled(load(SAVED["plain"].encode(encoding), encoding=encoding)) == ROWS


REFUSED = {
    "empty": ("", "rows.csv is empty"),
    "header only": ("text,label\n", "no rows"),
    "no header": ("Good,pos\nBad,neg\n", "`column_names`"),
    "bare comma": ("text,label\nfine,a\nGood, cheap,b\n", "line 3 has 3 cells.*comma"),
    "open quote": ('text,label\nfine,a\n"Good,b\nBad,a\n', "line 3: a cell opens with a quote"),
    "header twice": ("text,label\na,x\ntext,label\nb,y\n", "line 3 repeats the header"),
    "lines counted": ('text,label\n"two\nlines",a\n\nb,\n', "line 5 has no label"),
    "windows-1252": ("text,label\na,x\nCafé,y\n".encode("cp1252"), "line 3 is not UTF-8"),
    "utf-16": ("text,label\na,x\n".encode("utf-16"), "not UTF-8"),
    "utf-16 unmarked": ("text,label\na,x\n".encode("utf-16-le"), "not UTF-8"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(load, fault):
    content, message = REFUSED[fault]
    with pytest.raises(UserError, match=message):
        load(content)
