"""Choose the reader for a file."""

from dataclasses import replace
from pathlib import Path

from brownne_hf.errors import UserError
from brownne_hf.text.data.columnar import read_parquet
from brownne_hf.text.data.delimited import read_delimited
from brownne_hf.text.data.options import FileSettings
from brownne_hf.text.data.records import read_json
from brownne_hf.text.data.table import Table


def open_table(file: str | Path, settings: FileSettings) -> Table:
    """Open a CSV, TSV, JSON Lines, JSON or Parquet file, by its suffix."""
    path = Path(file).expanduser()
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".tab" | ".txt":
            table = read_delimited(path, tuple(settings.column_names))
        case ".jsonl" | ".ndjson" | ".json":
            table = read_json(path)
        case ".parquet" | ".pq":
            table = read_parquet([path])
        case _:
            raise UserError(
                f"{path.name} is not a .csv, .tsv, .txt, .jsonl, .json or .parquet file. "
                'Unpack an archive, and save a spreadsheet as "CSV UTF-8".'
            )
    return replace(table, decimal_comma=True) if settings.decimal_comma else table
