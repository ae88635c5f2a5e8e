"""Choose the reader for a file."""

from dataclasses import replace
from pathlib import Path

from brownne_hf.errors import UserError
from brownne_hf.text.data.columnar import read_parquet, read_saved
from brownne_hf.text.data.delimited import read_delimited
from brownne_hf.text.data.options import FileOptions, is_saved_dataset
from brownne_hf.text.data.records import read_records
from brownne_hf.text.data.sheets import read_workbook
from brownne_hf.text.data.table import Table, quoted


def open_table(file: str | Path, options: FileOptions) -> Table:
    """Open a CSV, TSV, Excel, JSON Lines, JSON or Parquet file by its suffix, or a saved data set."""
    path = Path(file).expanduser()
    match path.suffix.lower():
        case _ if is_saved_dataset(path):
            splits = read_saved(path)
            if len(splits) > 1:
                raise UserError(f"{path} has the splits {quoted(splits)}. Name the folder of one of them.")
            (table,) = splits.values()
        case ".csv" | ".tsv" | ".tab" | ".txt":
            table = read_delimited(path, options)
        case ".xlsx" | ".xlsm" | ".xls" | ".ods":
            table = read_workbook(path, options)
        case ".jsonl" | ".ndjson" | ".json":
            table = read_records(path, options.encoding)
        case ".parquet" | ".pq":
            table = read_parquet([path])
        case _:
            raise UserError(
                f"{path.name} is not a .csv, .tsv, .txt, .xlsx, .jsonl, .json or .parquet file. "
                "Unpack an archive, or give the file the suffix of its format."
            )
    if options.decimal_comma or options.decimal_point:
        marks = dict.fromkeys(table.columns, "," if options.decimal_comma else ".")
        return replace(table, decimal_marks=marks, mark_is_stated=True)
    return table
