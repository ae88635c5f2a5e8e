"""Parquet files and data sets on the Hub. Their libraries are imported only when one is read."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from brownne_hf.errors import UserError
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
    class_names = {
        column: tuple(feature["names"])
        for column, feature in info.get("features", {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
    return Table(paths[0].name, tuple(schema.names), lambda: _rows(batches()), "row", class_names=class_names)


def read_hub(name: str, config: str | None, remedy: str) -> dict[str, Table]:
    """Every split of a data set on the Hub. `remedy` tells the user what to do without the Hub."""
    import datasets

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

    def table(split: str, dataset: Any) -> Table:
        class_names = {
            column: tuple(feature.names)
            for column, feature in dataset.features.items()
            if isinstance(feature, datasets.ClassLabel)
        }
        return Table(
            f"{title}, split {split}",
            tuple(dataset.column_names),
            lambda: _rows(dataset.with_format("arrow").iter(_BATCH_ROWS)),
            "row",
            class_names=class_names,
        )

    return {str(split): table(split, dataset) for split, dataset in splits.items()}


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
