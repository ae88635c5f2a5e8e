"""A random BERT and made-up rows, so that a check needs no download."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from brownne_hf.text.data.examples import Data, Examples, Schema
from brownne_hf.text.hardware import Hardware
from brownne_hf.text.objectives import SingleLabel
from brownne_hf.text.options import FitOptions, HardwareOptions, names_of
from brownne_hf.text.recipe import Recipe
from brownne_hf.text.train import Job, prepare

_WORDS = [f"w{index}" for index in range(100)]


@dataclass(frozen=True)
class Workbench:
    folder: Path
    """An empty one, to work in."""
    hardware: Hardware

    def job(self, *, width: int = 128, depth: int = 2, rows: int = 48, **changes: Any) -> Job:
        """Ready for its first step, with noise in every layer unless `changes` say otherwise."""
        usual: dict[str, Any] = {
            "layers": ("all",),
            "alpha": 0.1,
            "brownian_n": 0,
            "head_start": "random",
            "dropout": 0.1,
        }
        model: dict[str, Any] = {"model_name_or_path": self._model(width, depth)}
        given = {name: getattr(self.hardware.options, name) for name in names_of(HardwareOptions)}
        options = FitOptions(**given | model | usual | changes)
        job = prepare(options, _data(rows), Recipe(), replace(self.hardware, options=options))
        job.trainee.reset(job.plan)
        return job

    def _model(self, width: int, depth: int) -> str:
        if not (folder := self.folder / f"bert-{width}-{depth}").exists():
            tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS]
            config = transformers.BertConfig(
                vocab_size=len(tokens),
                hidden_size=width,
                num_hidden_layers=depth,
                num_attention_heads=width // 64,
                intermediate_size=4 * width,
                initializer_range=width**-0.5,
            )
            self.hardware.seed(0)
            transformers.BertModel(config).save_pretrained(folder)
            transformers.BertTokenizer({token: index for index, token in enumerate(tokens)}).save_pretrained(
                folder
            )
        return str(folder)


def _data(rows: int) -> Data:
    """Texts of 8 to 64 words, each class with a word of its own."""
    generator = np.random.default_rng(0)
    labels = np.arange(rows) % 3
    texts = [
        " ".join([_WORDS[label], *generator.choice(_WORDS[3:], generator.integers(7, 64))])
        for label in labels
    ]
    return Data(
        Schema(("text",), "label", SingleLabel(("a", "b", "c"))), Examples((texts,), labels), {}, {}, ()
    )
