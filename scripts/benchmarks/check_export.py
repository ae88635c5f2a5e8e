"""Compare an exported model in transformers' pipeline with brownne predict, without importing either package.

brownne predict RUN --test_file FILE --output_file fp32.jsonl --mixed_precision no
brownne export RUN --output_dir model
python scripts/benchmarks/check_export.py model fp32.jsonl sentence1 sentence2 --dtypes float32 bfloat16
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from transformers import pipeline


def compare(classifier: Any, rows: list[dict[str, Any]], columns: list[str]) -> str:
    rows = sorted(rows, key=lambda row: sum(len(row[column]) for column in columns))  # for less padding
    inputs = [dict(zip(("text", "text_pair"), (row[name] for name in columns), strict=False)) for row in rows]
    config = classifier.model.config
    if config.problem_type == "regression":
        answers = classifier(inputs, truncation=True, batch_size=8)
        errors = [answer["score"] - row["prediction"] for answer, row in zip(answers, rows, strict=True)]
        return f"scores within {np.abs(errors).max():.2g}"

    names = [config.id2label[index] for index in range(config.num_labels)]
    answers = classifier(inputs, truncation=True, batch_size=8, top_k=None, function_to_apply="none")
    by_name = [{entry["label"]: entry["score"] for entry in answer} for answer in answers]
    logits = np.array([[scores[name] for name in names] for scores in by_name])
    same = sum(names[best] == row["prediction"] for best, row in zip(logits.argmax(1), rows, strict=True))
    # Probabilities give back the logits up to a constant for each row, so compare the gaps between classes.
    errors = logits - np.log([[row[f"probability_{name}"] for name in names] for row in rows])
    return f"{same} of {len(rows)} labels the same, gaps between logits within {np.ptp(errors, 1).max():.2g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("predictions", type=Path, help="the .jsonl file that brownne predict wrote")
    parser.add_argument("columns", nargs="+", help="its one or two text columns")
    parser.add_argument("--dtypes", nargs="+", default=["auto"], help="auto, float32, bfloat16 or float16")
    parser.add_argument("--rows", type=int, help="compare only the first rows")
    arguments = parser.parse_args()
    with arguments.predictions.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file][: arguments.rows]
    for dtype in arguments.dtypes:
        classifier = pipeline("text-classification", arguments.model, dtype=dtype)
        print(f"{classifier.model.dtype}: {compare(classifier, rows, arguments.columns)}", flush=True)
    assert not {"brownne_hf", "glue_tasks"} & sys.modules.keys()


if __name__ == "__main__":
    main()
