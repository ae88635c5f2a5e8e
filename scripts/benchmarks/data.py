"""How the cost of data grows with its rows.

python scripts/benchmarks/data.py time      # loading and tokenising, beside the datasets library
python scripts/benchmarks/data.py memory    # the peak memory of brownne predict, on a tiny model
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import datasets
import psutil
from transformers import AutoModel, AutoTokenizer, RobertaConfig

from brownne_hf.text.data.load import load_data
from brownne_hf.text.data.options import DataOptions
from brownne_hf.text.model.encoding import encode
from glue_tasks.builtin import load_task
from glue_tasks.cli import main as brownne
from glue_tasks.tasks import TASKS

TOKENIZER = "FacebookAI/roberta-base"


def write_rows(path: Path, count: int) -> str:
    """The demo's rows over and over, each made different by a number."""
    demo = load_task(TASKS["demo"], None, DataOptions(), 0)
    texts, labels, names = demo.train.texts[0], demo.train.labels, demo.schema.objective.names
    assert labels is not None
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        writer.writerows(
            (f"{texts[n % len(texts)]} {n:07}", names[labels[n % len(texts)]]) for n in range(count)
        )
    return str(path)


def ours(file: str, tokenizer: Any) -> None:
    data = load_data(DataOptions(train_file=file), 0)
    for examples in (data.train, *data.validation.values()):
        encode(examples, tokenizer)


def peer(file: str, tokenizer: Any) -> None:
    with tempfile.TemporaryDirectory() as cache:
        rows = datasets.Dataset.from_csv(file, cache_dir=cache, keep_in_memory=True).class_encode_column(
            "label"
        )
        splits = rows.train_test_split(0.2, stratify_by_column="label", seed=0)
        splits.map(lambda batch: tokenizer(batch["text"], truncation=True), batched=True)


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def bench_time(folder: Path, sizes: list[int]) -> None:
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    datasets.disable_progress_bars()
    for warm_up in (ours, peer):
        warm_up(write_rows(folder / "warm.csv", 1000), tokenizer)
    print(f"{'rows':>9} {'load':>8} {'+ tokenise':>11} {'datasets':>9}")
    for size in sizes:
        file = write_rows(folder / f"{size}.csv", size)
        load = seconds(load_data, DataOptions(train_file=file), 0)
        both, other = (seconds(function, file, tokenizer) for function in (ours, peer))
        print(f"{size:9,} {load:7.2f}s {both:10.2f}s {other:8.2f}s", flush=True)


def bench_memory(folder: Path, sizes: list[int]) -> None:
    model, run = folder / "model", folder / "run"
    config = RobertaConfig(hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=1)
    AutoModel.from_config(config).save_pretrained(model)
    AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(model)
    brownne(["train", "--task_name", "demo", "--model_name_or_path", str(model), "--output_dir", str(run)])
    print(f"{'rows':>9} {'peak memory':>12}")
    for size in sizes:
        files = [
            "--test_file",
            write_rows(folder / "in.csv", size),
            "--output_file",
            str(folder / f"{size}.csv"),
        ]
        command = [sys.executable, "-m", "glue_tasks", "predict", str(run), *files]
        process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        if process.returncode:
            sys.exit(process.returncode)
        print(f"{size:9,} {peak / 1e6:9.0f} MB", flush=True)


def main() -> None:
    benches = {
        "time": (bench_time, [3_000, 30_000, 300_000]),
        "memory": (bench_memory, [10_000, 100_000, 1_000_000]),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=benches)
    parser.add_argument("--rows", type=int, nargs="+")
    arguments = parser.parse_args()
    bench, sizes = benches[arguments.what]
    with tempfile.TemporaryDirectory() as folder:
        bench(Path(folder), arguments.rows or sizes)


if __name__ == "__main__":
    main()
