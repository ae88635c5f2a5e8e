import io

import openpyxl
import pytest

from brownne_hf.errors import UserError

ROWS = [["text", "label"], ["two\nlines", 1], [7, 0]]


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def test_a_table_is_found_below_a_title_and_beside_a_margin(load, spelled):
    rows = [[None, *row] for row in [["May"], [], *ROWS[:2], [], ROWS[2]]]
    data = load(workbook(about=[["Made by us"]], rows=rows), "rows.xlsx")
    assert spelled(data) == [("two\nlines", "1"), ("7", "0")]
    assert data.train.lines.tolist() == [4, 6]


def test_among_several_tables_the_user_chooses(load, spelled):
    content = workbook(may=ROWS, june=[*ROWS, ["more", 1]])
    with pytest.raises(UserError, match=r'"may" and "june". Choose one with `sheet_name`'):
        load(content, "rows.xlsx")
    assert len(load(content, "rows.xlsx", sheet_name="june").train) == 3
    with pytest.raises(UserError, match="`sheet_name='july'`"):
        load(content, "rows.xlsx", sheet_name="july")


def test_numbers_are_taken_as_stored_and_typed_ones_as_in_a_text_file(load):
    def scores(*cells):
        return load(workbook(rows=[ROWS[0], *(["t", cell] for cell in cells)]), "rows.xlsx").train.labels

    assert scores(1.125, 980).tolist() == [1.125, 980]
    with pytest.raises(UserError, match="`decimal_comma`"):
        scores("12.000", "980")


@pytest.mark.parametrize(
    ("content", "message"), [(b"PK", "cannot be read"), (workbook(), "is empty")], ids=["damaged", "empty"]
)
def test_a_workbook_without_a_table_is_refused(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content, "rows.xlsx")
