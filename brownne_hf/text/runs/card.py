"""The model cards of a run and of an export. They are made to be shared, so they name no folder."""

import json
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath
from typing import Any

from brownne_hf.markdown import plain, table
from brownne_hf.text.data.examples import Schema
from brownne_hf.text.runs.folder import CONFUSION, CURVE, IGNORED, SETTINGS

_MOST_CLASSES, _MOST_PAIRS = 12, 8

_USE_OF_A_RUN = """\
```bash
brownne predict RUN_DIR --test_file new.csv --output_file predictions.csv
brownne export RUN_DIR --output_dir model    # for stock transformers
```

In Python, `brownne_hf.TextClassifier.load(RUN_DIR)`, or `TextRegressor.load`, returns the estimator, and
`brownne_hf.from_pretrained(RUN_DIR)` the PEFT model with its patch."""

_USE_OF_AN_EXPORT = """\
```python
from transformers import pipeline

model = pipeline("text-classification", model="THIS_FOLDER")
model({example}, truncation=True, top_k=None)
```

Pass `truncation=True`: it was trained on up to {length} tokens, and `pipeline` cuts nothing unasked."""


def run_card(results: dict[str, Any], schema: Schema, pictures: Sequence[str], private: Sequence[str]) -> str:
    settings, schedule = results["settings"], results["recipe"]
    return _joined(
        *_opening(results, schema, library_name="peft", tags=["lora", "brownne_hf"]),
        f"A LoRA adapter of rank {settings['lora_r']}, trained on {schedule['rows']:,} rows for "
        f"{schedule['steps']:,} steps of {schedule['batch_size']}. It reads up to {settings['max_length']} "
        f"tokens. {_patch(results)} {SETTINGS} repeats the run.",
        *_scores(results, schema),
        f"![Learning curve]({CURVE})" * (CURVE in pictures),
        *_errors(results),
        f"![Confusion matrix]({CONFUSION})" * (CONFUSION in pictures),
        *(
            ["## The data", "\n".join(f"- {_note(note)}" for note in results["notes"])]
            * bool(results["notes"])
        ),
        "## Use",
        _USE_OF_A_RUN,
        "## What is private",
        f"Your texts are in {plain(' and '.join(private))}. {IGNORED} keeps them out of git and of "
        "`hf upload`, but not out of a copy or an archive of this folder."
        if private
        else "This folder holds none of your texts.",
        "The other files hold your data's relative path, columns and labels. An export holds no texts.",
    )


def export_card(results: dict[str, Any], schema: Schema, cautions: Sequence[str]) -> str:
    pair = len(schema.text_columns) == 2
    example = '{"text": "The first text.", "text_pair": "The second."}' if pair else '"A text."'
    return _joined(
        *_opening(results, schema, library_name="transformers"),
        "Trained with brownne_hf and merged into one fp32 checkpoint, which needs only transformers.",
        f"Outputs: {plain(', '.join(schema.objective.names))}.",
        *_scores(results, schema),
        "## Use",
        _USE_OF_AN_EXPORT.format(example=example, length=results["settings"]["max_length"]),
        *cautions,
    )


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"


def _opening(results: dict[str, Any], schema: Schema, **header: Any) -> Iterator[str]:
    settings = results["settings"]
    base = _public(settings["model_name_or_path"])
    header |= {"pipeline_tag": "text-classification"}
    header |= {"base_model": base} if base == settings["model_name_or_path"] else {}
    source = settings.get("task_name") or settings.get("dataset_name") or settings.get("train_file")
    yield "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in header.items()), "---"])
    yield f"# A {schema.objective.title} from {plain(base)}" + (
        f", for {plain(_public(source))}" if source else ""
    )
    yield from (f"> **Warning.** {_note(warning)}" for warning in results.get("warnings", ()))


def _public(name: str) -> str:
    path = PureWindowsPath(name)  # It knows both kinds of slash.
    return path.name if path.anchor or name.startswith(".") else name


def _note(text: str) -> str:
    return plain(text.replace("`", ""))


def _patch(results: dict[str, Any]) -> str:
    settings = results["settings"]
    if not results["patch"]:
        return "No layer is patched."
    base = "ReLU in place of their activation" if settings["base"] == "relu" else "their own activation"
    return (
        f"Patched layers ({', '.join(settings['layers'])}) use {base}, and were trained with Brownian noise "
        f"at alpha {settings['alpha']:g} and n {settings['brownian_n']}."
    )


def _scores(results: dict[str, Any], schema: Schema) -> Iterator[str]:
    yield "## Scores"
    if not results["splits"]:
        yield "Every labelled row was trained on, so there is no score."
    if results["settings"].get("task_name") == "demo":
        yield "The demo's rows are model-written and model-labelled."
    titles = {
        "metrics": "model",
        "probe": "frozen probe",
        "baseline": f"always {schema.objective.constant_title}",
    }
    for split, scores in results["splits"].items():
        yield f"On {results['rows'][split]:,} {plain(split)} rows, after the last step, with one seed:"
        keys = [key for key in titles if scores.get(key)]
        rows = [(name, *(f"{scores[key][name]:.4f}" for key in keys)) for name in scores["metrics"]]
        yield table(("metric", *(titles[key] for key in keys)), rows)
        if calibration := scores.get("calibration"):
            yield (
                f"Its confidence is on average {calibration['calibration_error']:.3f} away from how often "
                f"it is right (the calibration error). The log loss is {calibration['log_loss']:.3f}."
            )


def _errors(results: dict[str, Any]) -> Iterator[str]:
    scores: dict[str, Any] = next(iter(results["splits"].values()), {})
    if classes := weakest_classes(scores):
        yield "## Errors"
        shown, shares = classes[:_MOST_CLASSES], ("precision", "recall", "f1")
        yield (
            "The classes, weakest first:"
            if shown == classes
            else f"The weakest {len(shown)} of {len(classes)} classes:"
        )
        own = scores["classes"]
        cells = [
            (name, *(f"{own[name][key]:.3f}" for key in shares), str(own[name]["rows"])) for name in shown
        ]
        yield table(("class", *shares, "rows"), cells)
    if pairs := scores.get("confused", [])[:_MOST_PAIRS]:
        yield "The most confused pairs:"
        yield table(
            ("true", "predicted", "rows"), [(p["true"], p["predicted"], str(p["rows"])) for p in pairs]
        )


def weakest_classes(scores: dict[str, Any]) -> list[str]:
    """Those that have rows, by F1."""
    classes = {name: own for name, own in scores.get("classes", {}).items() if own["rows"]}
    return sorted(classes, key=lambda name: (classes[name]["f1"], -classes[name]["rows"]))
