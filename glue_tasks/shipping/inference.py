"""A finished run's model, loaded to score new rows."""

from dataclasses import dataclass
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoTokenizer

import brownne_hf
from brownne_hf.errors import UserError, first_line
from brownne_hf.text.hardware import start_hardware
from brownne_hf.text.model.classifier import Classifier, prepare_classifier
from brownne_hf.text.options import HardwareSettings
from brownne_hf.text.runs.folder import Run


def load_model(run: Run) -> tuple[Any, Any]:
    """The patched PEFT model in fp32, and its tokenizer, which knows the run's maximum length."""
    try:
        model = brownne_hf.from_pretrained(run.folder, dtype=torch.float32)
        return model, AutoTokenizer.from_pretrained(run.folder)
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"The model in {run.folder} did not load: {first_line(error)}") from error


@dataclass(frozen=True)
class Predictor:
    classifier: Classifier
    tokenizer: Any

    @classmethod
    def load(cls, run: Run, settings: HardwareSettings) -> "Predictor":
        hardware = start_hardware(settings)
        model, tokenizer = load_model(run)
        return cls(prepare_classifier(model, hardware, settings), tokenizer)
