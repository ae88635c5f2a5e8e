"""Find the rows of a built-in task: on the Hub, in a folder, or in the package."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from brownne_hf.errors import UserError
from brownne_hf.text.data.columnar import read_hub, read_parquet
from brownne_hf.text.data.columns import position
from brownne_hf.text.data.delimited import read_delimited
from brownne_hf.text.data.examples import Schema
from brownne_hf.text.data.files import open_table
from brownne_hf.text.data.options import FileSettings
from brownne_hf.text.data.table import Table, open_text
from glue_tasks.tasks import GLUE_DATASET, Task

_COLA_COLUMNS = ("source", "label", "mark", "sentence")  # its labelled files have no header


def task_schema(task: Task) -> Schema:
    return Schema(task.text_columns, "label", task.label_names)


def task_tables(task: Task, splits: Sequence[str], data_dir: str | None) -> dict[str, Table]:
    """The named splits, with the columns of `task_schema`."""
    if not task.is_glue:
        folder = Path(__file__).parent / task.name
        return {split: read_delimited(folder / f"{split}.csv") for split in splits}
    if data_dir is None:
        remedy = "To work without the Hub, pass --data_dir with GLUE's TSV files or the Hub's parquet files."
        tables = read_hub(GLUE_DATASET, task.name, remedy)
    else:
        tables = {split: _find_split(task, split, Path(data_dir).expanduser()) for split in splits}
    return {split: _as_on_the_hub(task, tables[split]) for split in splits}


def open_for_task(task: Task | None, file: str, settings: FileSettings) -> Table:
    """Open a file for a model of `task`, which may be one of GLUE's own files."""
    if task is None or not task.is_glue:
        return open_table(file, settings)
    path = Path(file).expanduser()
    if not settings.column_names and (names := _missing_header(task, path)):
        return _as_on_the_hub(task, read_delimited(path, names))
    table = open_table(path, settings)
    if settings.text_column_names or settings.label_column_name:
        return _with_class_ids(task, table, settings.label_column_name or "label")
    return _as_on_the_hub(task, table)


def _find_split(task: Task, split: str, data_dir: Path) -> Table:
    tsv = split.replace("validation", "dev") + ".tsv"
    for folder in (data_dir / task.folder, data_dir / task.name, data_dir):
        if (path := folder / tsv).is_file():
            return read_delimited(path, _missing_header(task, path))
        if shards := sorted([*folder.glob(f"{split}-*.parquet"), *folder.glob(f"{split}.parquet")]):
            return read_parquet(shards)
    raise UserError(
        f"--data_dir {data_dir} has no {split} split of {task.name}. It should hold {task.folder}/{tsv} "
        f"or {task.name}/{split}-00000-of-00001.parquet, or be one of those two folders."
    )


def _missing_header(task: Task, path: Path) -> tuple[str, ...]:
    if task.name != "cola" or path.suffix != ".tsv":
        return ()
    with open_text(path) as file:
        cells = file.readline().split("\t")
    return _COLA_COLUMNS if len(cells) == len(_COLA_COLUMNS) and cells[1] in ("0", "1") else ()


def _as_on_the_hub(task: Task, table: Table) -> Table:
    declared = table.class_names.get("label")
    if declared and declared != task.label_names:
        raise UserError(f"{table.name} has the classes {', '.join(declared)}, so it is not {task.name}.")
    columns = list(table.columns)
    for tsv_name, name in zip(task.tsv_columns, (*task.text_columns, "label"), strict=False):
        if position(table, name) is None and (index := position(table, tsv_name)) is not None:
            columns[index] = name
    return _with_class_ids(task, replace(table, columns=tuple(columns)), "label")


def _with_class_ids(task: Task, table: Table, column: str) -> Table:
    """Let labels be class ids as well as names, and -1 mean none: STS-B's scores run from 0 to 5."""
    index = position(table, column)
    return (
        table if index is None else replace(table, class_names={table.columns[index]: task.label_names or ()})
    )
