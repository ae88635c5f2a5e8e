"""Find the rows of a built-in task: on the Hub, in a folder, or in the package."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from brownne_hf.errors import UserError, setting
from brownne_hf.text.data.columnar import read_hub, read_parquet
from brownne_hf.text.data.columns import position
from brownne_hf.text.data.examples import Data, Schema
from brownne_hf.text.data.files import open_table
from brownne_hf.text.data.labelling import believe
from brownne_hf.text.data.load import divide, labelled_rows, with_test
from brownne_hf.text.data.options import DataOptions, FileOptions
from brownne_hf.text.data.table import Table, open_text
from brownne_hf.text.objectives import Regression, SingleLabel
from glue_tasks.tasks import DIAGNOSTIC, GLUE_DATASET, Task

_COLA_COLUMNS = ("source", "label", "mark", "sentence")  # its labelled files have no header


def task_schema(task: Task) -> Schema:
    objective = SingleLabel(task.label_names) if task.label_names else Regression(("label",))
    return Schema(task.text_columns, "label", objective)


def load_task(task: Task, data_dir: str | None, options: DataOptions, seed: int) -> Data:
    """The task's own splits, sampled as the options say, and any test file."""
    schema = task_schema(task)
    splits = {
        name: believe(labelled_rows(table, schema), (), None)[0].examples(schema.objective)
        for name, table in task_tables(task, ["train", *task.splits("validation")], data_dir).items()
    }
    notes = () if task.is_glue else ("The demo's rows are model-written and model-labelled.",)
    data = divide(Data(schema, splits.pop("train"), splits, {}, notes), options, seed)
    if options.test_file is None:
        return data
    return with_test(data, open_for_task(task, options.test_file, options))


def task_tables(task: Task, splits: Sequence[str], data_dir: str | None) -> dict[str, Table]:
    """The named splits, with the columns of `task_schema`."""
    if not task.is_glue:
        folder = Path(__file__).parent / task.name
        return {split: open_table(folder / f"{split}.csv", FileOptions()) for split in splits}
    if data_dir is None:
        remedy = "To work without the Hub, pass `data_dir` with GLUE's TSV files or the Hub's parquet files."
        tables = read_hub(GLUE_DATASET, task.name, remedy)
    else:
        tables = {split: _find_split(task, split, Path(data_dir).expanduser()) for split in splits}
    return {split: _as_on_the_hub(task, tables[split]) for split in splits}


def open_for_task(task: Task | None, file: str, options: FileOptions) -> Table:
    """Open a file for a model of `task`, which may be one of GLUE's own files."""
    if task is None or not task.is_glue:
        return open_table(file, options)
    path = Path(file).expanduser()
    if not options.column_names and (names := _missing_header(task, path)):
        return _as_on_the_hub(task, open_table(path, FileOptions(column_names=names)))
    table = open_table(path, options)
    if options.text_column_names or options.label_column_name:
        return _with_class_ids(task, table, options.label_column_name or "label")
    return _as_on_the_hub(task, table)


def _find_split(task: Task, split: str, data_dir: Path) -> Table:
    tsv = split.replace("validation", "dev") + ".tsv"
    if task is DIAGNOSTIC:
        tsv = "diagnostic.tsv"
    for folder in (data_dir / task.folder, data_dir / task.name, data_dir):
        if (path := folder / tsv).is_file():
            return open_table(path, FileOptions(column_names=_missing_header(task, path)))
        if shards := sorted([*folder.glob(f"{split}-*.parquet"), *folder.glob(f"{split}.parquet")]):
            return read_parquet(shards)
    raise UserError(
        f"{setting('data_dir', str(data_dir))} has no {split} split of {task.name}. It should hold "
        f"{task.folder}/{tsv} or {task.name}/{split}-00000-of-00001.parquet, or be one of those two folders."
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
