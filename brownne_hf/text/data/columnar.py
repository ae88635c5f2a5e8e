"""Parquet files, and data sets on the Hub or on disk. Their libraries are imported only when one is read."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from brownne_hf.errors import UserError, first_line
from brownne_hf.text.data.options import is_saved_dataset
from brownne_hf.text.data.table import Row, Table

_BATCH_ROWS = 4096
_HUB_SECONDS = 10


def read_parquet(paths: Sequence[Path]) -> Table:
    """Open a Parquet file, or the shards of one table."""
    import pyarrow.parquet as pq

    with _reading(paths[0]):
        schema = pq.read_schema(paths[0])

    def batches() -> Iterator[Any]:
        for path in paths:
            # Without a buffer size, a whole row group is read at once.
            with _reading(path), pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                yield from file.iter_batches(_BATCH_ROWS, columns=schema.names)

    # The datasets library stores the names of a ClassLabel column's classes here.
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    class_names = _class_names(info.get("features", {}))
    return Table(paths[0].name, tuple(schema.names), lambda: _rows(batches()), "row", class_names=class_names)


def read_hub(name: str, config: str | None, remedy: str) -> dict[str, Table]:
    """Every split of a data set on the Hub. `remedy` tells the user what to do without the Hub."""
    import datasets

    if is_saved_dataset(folder := Path(name).expanduser()):
        return read_saved(folder)
    title = f"{name} ({config})" if config else name
    # An unreachable Hub would be retried for minutes. Offline, datasets goes straight to its cache.
    was_offline = datasets.config.HF_HUB_OFFLINE
    datasets.config.HF_HUB_OFFLINE = was_offline or not (Path(name).is_dir() or _hub_answers(name))
    try:
        splits = datasets.load_dataset(name, config)
    except Exception as error:  # datasets passes on the errors of the Hub's client, HTTP, fsspec and Arrow
        problem = f"could not be loaded from the Hub: {str(error).strip().rstrip('.')}"
        if datasets.config.HF_HUB_OFFLINE and not Path(name).is_dir():
            problem = "is not in the cache, and the Hub cannot be reached"
        raise UserError(f"{title} {problem}. {remedy}") from None
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline
    return _tables(folder.resolve().name if folder.is_dir() else title, splits)


def read_saved(folder: Path) -> dict[str, Table]:
    """Every split in a folder from `save_to_disk`. A data set without splits is "train"."""
    import datasets

    try:
        saved = datasets.load_from_disk(str(folder))
    except Exception as error:  # datasets passes on the errors of JSON, fsspec and Arrow
        raise UserError(f"{folder} cannot be read as a saved data set: {first_line(error)}") from None
    return _tables(folder.resolve().name, saved if isinstance(saved, dict) else {"train": saved})


def _tables(title: str, splits: dict[str, Any]) -> dict[str, Table]:
    def table(split: str, dataset: Any) -> Table:
        return Table(
            f"{title}, split {split}" if len(splits) > 1 else title,
            tuple(dataset.column_names),
            lambda: _rows(dataset.with_format("arrow").iter(_BATCH_ROWS)),
            "row",
            class_names=_class_names(dataset.features.to_dict()),
        )

    return {str(split): table(split, dataset) for split, dataset in splits.items()}


def _class_names(features: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    """Of the columns that hold a ClassLabel, or a list of them."""
    items = {name: f.get("feature", f) for name, f in features.items() if isinstance(f, dict)}
    return {
        name: tuple(item["names"])
        for name, item in items.items()
        if isinstance(item, dict) and item.get("_type") == "ClassLabel"
    }


def _hub_answers(name: str) -> bool:
    import huggingface_hub
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    try:
        huggingface_hub.dataset_info(name, timeout=_HUB_SECONDS, expand=["sha"])
    except Exception as error:  # the class of a network error depends on the Hub client's version
        return isinstance(error, HfHubHTTPError | HFValidationError)
    return True


def _rows(batches: Iterable[Any]) -> Iterator[Row]:
    columns = ([column.to_pylist() for column in batch.columns] for batch in batches)
    return enumerate((list(cells) for batch in columns for cells in zip(*batch, strict=True)), 1)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path.name} cannot be read as Parquet: {error}") from None
