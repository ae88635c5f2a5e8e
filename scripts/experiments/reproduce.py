"""Runs the experiments of docs/results.md, and keeps each one's scores beside its commands, in results/.

    python scripts/experiments/reproduce.py --data_dir DATA [NAME ...]

DATA holds glue/, emnist/, few_rows/, e2e/ and the adapter roberta-base-mnli-lora/.
Finished work is not repeated.
Most experiments take one thread, so give each core a process of its own, with other names.
"""

import argparse
import csv
import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from brownne_hf.study.design import Measure
from brownne_hf.study.results import distinct_arms
from brownne_hf.study.statistics import contrast, score_arm
from brownne_hf.text.runs.folder import RESULTS, Run, open_run

ROOT = Path(__file__).parents[2]
LANGUAGE_MODEL = "scripts/experiments/language_model.py"
PROGRAMS = {
    "brownne": [sys.executable, "-m", "glue_tasks"],
    "brownne-lab mlp": [sys.executable, str(ROOT / "scripts/run_mlp.py")],
    f"python {LANGUAGE_MODEL}": [sys.executable, str(ROOT / LANGUAGE_MODEL)],
}
# The studies of classifiers confirmed on one draw of the training rows, and had no arm of shorter training.
ONE_DRAW = "--same_train_rows --search_shares"


@dataclass(frozen=True)
class Places:
    data: Path
    runs: Path

    def finish(self, command: str, name: str, *flags: str) -> Path:
        """The folder of a command's results. The command is run unless they are there."""
        folder = self.runs / name
        if not (folder / RESULTS).exists():
            program = next(program for program in PROGRAMS if command.startswith(f"{program} "))
            words = [w.replace("DATA/", f"{self.data}/") for w in shlex.split(command.removeprefix(program))]
            threads = {} if program == "brownne" else {"OMP_NUM_THREADS": "1"}
            arguments = [*PROGRAMS[program], *words, "--output_dir", str(folder), *flags]
            subprocess.run(arguments, check=True, env=os.environ | threads)
        return folder


@dataclass(frozen=True)
class Study:
    """A command that compares its own arms."""

    command: str
    flags: str = ONE_DRAW

    def record(self, name: str, places: Places) -> dict[str, Any]:
        results = json.loads((places.finish(f"{self.command} {self.flags}", name) / RESULTS).read_bytes())
        record = {**asdict(self), "seeds": results["seeds"], "rows": results["rows"]}
        tables = {results["metric_name"]: results, **results["other_metrics"]}
        search = [trial for trial in results["trials"] if trial["split"] == "search"]
        return record | {
            "metrics": {
                metric: {name: _without(arm, "setting") for name, arm in distinct_arms(table).items()}
                for metric, table in tables.items()
            },
            "brownian_minus": {metric: table["controls"] for metric, table in tables.items()},
            "search": [_without(trial, "split", "setting") for trial in search],
        }


@dataclass(frozen=True)
class Pairs:
    """`brownne train` for each arm under each seed. `arms` holds the flags of those besides the baseline."""

    command: str
    arms: dict[str, str]
    seeds: tuple[int, ...] = (42, 1, 2)

    def record(self, name: str, places: Places) -> dict[str, Any]:
        arms = {"baseline": "--layers none", **self.arms}

        def train(arm: str, seed: int) -> Run:
            command = f"{self.command} {arms[arm]} --seed {seed}"
            return open_run(places.finish(command, f"{name}-{arm}-{seed}", "--overwrite_output_dir"))

        runs = {arm: [train(arm, seed) for seed in self.seeds] for arm in arms}
        results, objective = runs["baseline"][0].results, runs["baseline"][0].schema.objective
        metric = Measure(results["metric_name"], **vars(objective.metrics[results["metric_name"]]))
        scores = {
            arm: score_arm(metric, *([_column(run, key) for run in own] for key in ("label", "prediction")))
            for arm, own in runs.items()
        }
        table = {
            arm: {
                "flags": arms[arm],
                "score": own.whole.mean(),
                "by_seed": own.whole.tolist(),
                **asdict(contrast(metric, own, scores["baseline"])),
            }
            for arm, own in scores.items()
        }
        return {
            "command": f"{self.command} FLAGS --seed SEED",
            "seeds": self.seeds,
            "rows": results["rows"],
            "epochs": results["settings"]["num_train_epochs"],
            "metrics": {metric.name: table},
        }


def _without(record: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key not in keys}


def _column(run: Run, key: str) -> np.ndarray:
    with (run.folder / "validation_predictions.csv").open(encoding="utf-8", newline="") as file:
        read = run.schema.objective.classes.index if run.schema.objective.classes else float
        return np.array([read(row[key]) for row in csv.DictReader(file)])


def mlp(architecture: str, share: float, flags: str = "") -> Study:
    choice = f"--architecture {architecture} --train_fraction {share}"
    return Study(f"brownne-lab mlp --compare --data_dir DATA/emnist {choice} {flags}".strip())


def glue(program: str, task: str, flags: str) -> str:
    return f"brownne {program} --task_name {task} --data_dir DATA/glue --threads 1 {flags}"


def table_3(task: str, flags: str, **arms: str) -> Pairs:
    return Pairs(glue("train", task, flags), {"brownian": "--layers 7 10 --alpha 0.01 --base relu", **arms})


def language_model(corpus: str, size: int, flags: str = "") -> Study:
    return Study(f"python {LANGUAGE_MODEL} {CORPORA[corpus]} --train_size {size} {flags}".strip(), flags="")


CORPORA = {
    "clinc": "DATA/few_rows/clinc/train.csv",
    "trec": "DATA/few_rows/trec/train.csv",
    "e2e": "DATA/e2e/train.csv --columns completion",
}
# What the search of lm-clinc-128 chose, to be confirmed on other rows.
CONTROLS = {"activation_dropout": [0.05], "neftune": [10], "shorter": [0.75]}
SEARCH = {"seeds": 3, "search_alphas": [0.1], "controls": CONTROLS}
CHOSEN = f"--eval_size 240 --search '{json.dumps(SEARCH)}'"
# The larger shares search only near what won on the held-out rows of the smallest.
NEAR = "--search_n 0 --screening_share 0.2 --search_layers"
STANDARD = f"{NEAR} 0 --search_alphas 0.05 0.1 0.25 0.5 --search_dropouts 0.01 0.025 0.05 0.1"
ADVERSARIAL = f"{NEAR} all --search_alphas 0.003 0.01 0.03 0.1 --search_dropouts 0.0025 0.005 0.01 0.025"
MNLI = "--init_adapter DATA/roberta-base-mnli-lora"
ONE_EPOCH = f"{MNLI} --num_train_epochs 1"
QNLI_SAMPLE = "--max_train_samples 3000 --max_eval_samples 1500 --data_seed 42"
FEW_PAIRS = f"{MNLI} --max_train_samples 200 --num_train_epochs 8 --base keep"
SMALL_GRID = "--search_layers 2 all --search_alphas 0.03 0.1 0.3 --search_n 0 --search_dropouts 0 0.05 0.2"
ITS_WINNER = "--layers 2 --alpha 0.03 --brownian_n 0 --search_dropouts 0"
EXPERIMENTS: dict[str, Study | Pairs] = {
    "standard-10": mlp("standard", 0.1),
    "standard-50": mlp("standard", 0.5, STANDARD),
    "standard-100": mlp("standard", 1, STANDARD),
    "adversarial-10": mlp("adversarial", 0.1),
    "adversarial-50": mlp("adversarial", 0.5, ADVERSARIAL),
    "adversarial-100": mlp("adversarial", 1, ADVERSARIAL),
    "mrpc": table_3("mrpc", MNLI),
    "rte": table_3("rte", ONE_EPOCH, one_layer="--layers 10 --alpha 0.01 --base relu"),
    "cola": table_3("cola", "--num_train_epochs 2", keep="--layers 7 10 --alpha 0.01 --base keep"),
    "qnli": table_3("qnli", f"{ONE_EPOCH} {QNLI_SAMPLE}"),
    "stsb": table_3("stsb", MNLI),
    "cola-1000": Study(glue("compare", "cola", "--max_train_samples 1000")),
    "stsb-200": Study(glue("compare", "stsb", f"{FEW_PAIRS} {SMALL_GRID}")),
    "stsb-200-again": Study(glue("compare", "stsb", f"{FEW_PAIRS} {ITS_WINNER} --seed 1")),
    "lm-clinc-128": language_model("clinc", 128),
    "lm-trec-128": language_model("trec", 128, CHOSEN),
    "lm-e2e-64": language_model("e2e", 64, CHOSEN),
    "lm-distilgpt2": language_model("clinc", 128, "--model distilbert/distilgpt2"),
}


def as_json(record: dict[str, Any]) -> str:
    """Indented, but with each innermost list or object on one line."""
    text = json.dumps(record, indent=1)
    return re.sub(r"[\[{][^\[\]{}]*[\]}]", lambda match: re.sub(r"\n *", " ", match[0]), text) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {' '.join(EXPERIMENTS)}")
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--runs_dir", type=Path, default=Path("runs"))
    options = parser.parse_args()
    if unknown := set(options.names) - set(EXPERIMENTS):
        parser.error(f"there is no experiment {min(unknown)}; choose among {' '.join(EXPERIMENTS)}")
    for name in options.names or EXPERIMENTS:
        record = EXPERIMENTS[name].record(name, Places(options.data_dir, options.runs_dir))
        (ROOT / "results" / f"{name}.json").write_text(as_json(record), encoding="utf-8")


if __name__ == "__main__":
    main()
