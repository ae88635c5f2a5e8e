"""The model card of an export."""

from brownne_hf.text.objectives.metrics import describe
from brownne_hf.text.runs.folder import Run
from brownne_hf.writing import plain

_CARD = """\
---
library_name: transformers
pipeline_tag: text-classification
---

# Text {kind}

Trained with brownne_hf and merged into one checkpoint, which needs only transformers.{scores}

```python
from transformers import pipeline

model = pipeline("text-classification", model="THIS_FOLDER")
model({example}, truncation=True)
```

Pass `truncation=True`: the model was trained on up to {length} tokens, and `pipeline` cuts nothing unasked.

The weights are fp32 and load as fp32. {precision}{folded}
"""
_FOLDED = (
    "\n\nSome feed-forward weights are rescaled so that the stock activation computes ReLU. "
    "To train further, start from the run's adapter, not from this checkpoint."
)


def export_card(run: Run, *, fits_fp16: bool) -> str:
    results = run.results
    pair = len(run.schema.text_columns) == 2
    scores = f" On {results['rows']['validation']:,} validation rows: {plain(describe(results['metrics']))}."
    return _CARD.format(
        kind="regression model" if run.schema.label_names is None else "classifier",
        scores=scores if results["metrics"] else "",
        example='{"text": "The first text.", "text_pair": "The second."}' if pair else '"A text."',
        length=results["settings"]["max_length"],
        precision="Its values also fit bf16 and fp16."
        if fits_fp16
        else "**Do not load them as fp16**, in which values can overflow; bf16 has the range.",
        folded=_FOLDED if swaps_activations(run) else "",
    )


def swaps_activations(run: Run) -> bool:
    return any(one["base"] == "relu" and one["original"].lower() != "relu" for one in run.results["patch"])
