"""A run's model card. It is made to be shared, so it names files without their folders."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from brownne_hf.text.runs import folder as run_folder
from brownne_hf.writing import plain, table

_USAGE = """\
```bash
brownne predict RUN_DIR --test_file new.csv --output_file predictions.csv
brownne export RUN_DIR --output_dir model    # for stock transformers
```

In Python, `brownne_hf.from_pretrained(RUN_DIR)` returns the model with its patch."""


def model_card(results: dict[str, Any]) -> str:
    settings, recipe = results["settings"], results["recipe"]
    base = _public(settings["model_name_or_path"])
    data = settings["task_name"] or settings["dataset_name"] or _public(settings["train_file"])
    header = {"library_name": "peft", "pipeline_tag": "text-classification", "tags": ["lora", "brownne_hf"]}
    if base == settings["model_name_or_path"]:
        header["base_model"] = base
    parts = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in header.items()), "---"]),
        f"# {plain(base)} on {plain(data)}",
        f"A LoRA adapter of rank {settings['lora_r']}, trained on {recipe['rows']:,} rows for "
        f"{recipe['steps']:,} steps of {recipe['batch_size']}. It reads up to {settings['max_length']} "
        f"tokens. {_patch(results)} {run_folder.SETTINGS} repeats the run.",
        "## Scores",
        *_scores(results),
        f"![Learning curve]({run_folder.CURVE})",
        "## Use",
        _USAGE,
    ]
    return "\n\n".join(parts) + "\n"


def _public(name: str) -> str:
    return Path(name).name if Path(name).is_absolute() else name


def _patch(results: dict[str, Any]) -> str:
    settings = results["settings"]
    if not results["patch"]:
        return "No layer is patched."
    base = "ReLU in place of their activation" if settings["base"] == "relu" else "their own activation"
    return (
        f"Patched layers ({', '.join(settings['layers'])}) use {base}, and were trained with Brownian noise "
        f"at alpha {settings['alpha']:g} and n {settings['brownian_n']}."
    )


def _scores(results: dict[str, Any]) -> Iterable[str]:
    if not results["splits"]:
        yield "Every labelled row was trained on, so there is no score."
    if results["settings"]["task_name"] == "demo":
        yield "The demo's rows are model-written and model-labelled."
    for split, scores in results["splits"].items():
        yield f"On {results['rows'][split]:,} {plain(split)} rows, after the last step, with one seed:"
        rows = [
            (name, f"{value:.4f}", f"{scores['baseline'][name]:.4f}")
            for name, value in scores["metrics"].items()
        ]
        yield table(("metric", "model", "always the same answer"), rows)
        if classes := scores["classes"]:
            shares = ("precision", "recall", "f1")
            cells = [
                (name, *(f"{own[key]:.3f}" for key in shares), str(own["rows"]))
                for name, own in classes.items()
            ]
            yield table(("class", *shares, "rows"), cells)
    if results["metrics"] and results["schema"]["label_names"]:
        yield f"![Confusion matrix]({run_folder.CONFUSION})"
