"""The flags of `brownne train`. Standard library only, so that --help and flag errors are quick."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from brownne_hf.errors import UserError
from brownne_hf.text.data.options import DataSettings, Rules, check_rules

SEED_RULE = (lambda value: 0 <= value < 2**32, "from 0 to 4294967295")
_POSITIVE = (lambda value: 0 < value < math.inf, "a finite number above 0")
_NOT_NEGATIVE = (lambda value: 0 <= value < math.inf, "a finite number, zero or more")
_RATE = (lambda value: 0 <= value < 1, "at least 0 and below 1")


@dataclass(frozen=True)
class HardwareSettings:
    """How to compute. Training and prediction share these flags."""

    mixed_precision: Literal["auto", "no", "bf16", "fp16"] = "auto"
    """auto is bf16 where the hardware runs it fast, and no (fp32) elsewhere."""
    threads: int | None = None
    """CPU threads for each process. Default: the machine's cores, shared out."""
    use_cpu: bool = False
    """Run on the CPU even if there is a GPU."""
    stock_path: bool = False
    """Use transformers' own forward pass, even where the fast path applies."""
    per_device_eval_batch_size: int = 128
    """The most rows scored at once; long texts go in smaller batches."""

    def check_hardware(self) -> None:
        check_rules(self, {"threads": _POSITIVE, "per_device_eval_batch_size": _POSITIVE})


@dataclass(frozen=True)
class ModelSettings:
    """The backbone, its LoRA adapter and the Brownian patch."""

    model_name_or_path: str | None = None
    """A Hub name or a folder. Default: the base of --init_adapter, else FacebookAI/roberta-base."""
    model_revision: str | None = None
    """The Hub branch, tag or commit of the model."""
    init_adapter: str | None = None
    """Start from this LoRA adapter or run folder; it sets the LoRA rank, alpha and targets."""
    max_length: int | None = None
    """Tokens kept of each row. Default: 128 for built-in tasks, else the model's limit up to 512."""
    layers: tuple[str, ...] = ()
    """Layers to patch, from zero, or `all`, or `none` for the baseline. Default: 7 and 10 of 12, scaled."""
    stack: str | None = None
    """Whose layers, in a model with several stacks. Default: an encoder-decoder's encoder."""
    alpha: float = 0.01
    """The noise's strength."""
    base: Literal["relu", "keep"] | None = None
    """relu swaps the activation for ReLU, as the paper does; keep only adds noise. Default: keep."""
    brownian_n: int = 10
    """Sets the backward noise alone: each step up doubles its variance."""
    brownian_v: float = 1.0
    """Multiplies the backward noise's variance."""
    lora_r: int | None = None
    """LoRA's rank. Default: 8."""
    lora_alpha: float | None = None
    """LoRA's scale, times its rank. Default: 16."""
    lora_dropout: float = 0.0
    """Dropout on LoRA's input. Above zero, it needs the stock path."""
    lora_target_modules: tuple[str, ...] = ()
    """Names of the layers that get LoRA, or `all-linear`. Default: attention's query and value."""
    dropout: float | None = None
    """The backbone's dropout rate. Default: the model's own."""


@dataclass(frozen=True)
class RecipeSettings:
    """The optimisation."""

    learning_rate: float = 4e-4
    """AdamW's peak rate."""
    num_train_epochs: int | None = None
    """Default: the task's recipe, or 3 to 20 by the number of rows."""
    max_train_steps: int | None = None
    """Train for this many steps, in place of --num_train_epochs."""
    per_device_train_batch_size: int | None = None
    """Default: 16 or 32 rows a step, shared among processes and accumulation steps."""
    gradient_accumulation_steps: int = 1
    """Batches to each step."""
    lr_scheduler_type: Literal["linear", "cosine", "constant_with_warmup"] = "linear"
    """How the rate falls after the warm-up."""
    num_warmup_steps: int | None = None
    """Default: 6% of the steps."""
    weight_decay: float = 0.1
    """AdamW's, on every matrix."""
    max_grad_norm: float = 1.0
    """Gradients are clipped to this norm; 0 turns that off."""
    seed: int = 42
    """Seeds the new weights, the batch order, dropout and the noise."""
    metric_name: str | None = None
    """The metric that picks the best epoch. Default: the task's, or macro_f1 or pearson on your data."""


@dataclass(frozen=True)
class RunSettings:
    """Where one run keeps its work."""

    output_dir: str | None = None
    """The run folder. Default: a new one under runs/."""
    overwrite_output_dir: bool = False
    """Replace the run that --output_dir holds."""
    config: str | None = None
    """Read settings from this JSON file, such as a run's settings.json. Flags override it."""
    checkpointing_steps: str = "epoch"
    """Save a checkpoint every so many steps, or after each `epoch`."""
    resume_from_checkpoint: str | None = None
    """Carry on the stopped run in this folder, with its own settings."""
    report_to: tuple[str, ...] = ()
    """Accelerate's trackers to log to, such as tensorboard or wandb."""


@dataclass(frozen=True)
class TrainSettings(RunSettings, HardwareSettings, RecipeSettings, ModelSettings, DataSettings):
    """Fine-tune a text classifier with LoRA and Brownian layers."""

    gradient_checkpointing: bool = False
    """Recompute activations in the backward pass, to save memory."""

    def check(self) -> None:
        """Raise UserError for whatever is wrong that can be seen without loading anything."""
        super().check()
        self.check_hardware()
        check_rules(self, _RULES)
        for flag in ("model_name_or_path", "init_adapter"):
            name = getattr(self, flag)
            if name is not None and not (Path(name).expanduser().is_dir() or _HUB_NAME.fullmatch(name)):
                raise UserError(f"--{flag} {name}: that is neither a folder nor a name on the Hub.")

    def resolved(self) -> "TrainSettings":
        folders: dict[str, Any] = {
            flag: str(Path(name).expanduser().resolve())
            for flag in ("model_name_or_path", "init_adapter")
            if (name := getattr(self, flag)) and Path(name).expanduser().is_dir()
        }
        return replace(self, **vars(super().resolved()) | folders)


def _are_layers(words: tuple[str, ...]) -> bool:
    return words in (("none",), ("all",)) or all(re.fullmatch(r"-?[0-9]+", word) for word in words)


_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_RULES: Rules = {
    **dict.fromkeys(("max_length", "lora_r", "lora_alpha", "learning_rate"), _POSITIVE),
    **dict.fromkeys(("num_train_epochs", "max_train_steps"), _POSITIVE),
    **dict.fromkeys(("per_device_train_batch_size", "gradient_accumulation_steps"), _POSITIVE),
    **dict.fromkeys(("alpha", "num_warmup_steps", "weight_decay", "max_grad_norm"), _NOT_NEGATIVE),
    **dict.fromkeys(("dropout", "lora_dropout"), _RATE),
    "seed": SEED_RULE,
    "brownian_n": (lambda value: 0 <= value <= 100, "from 0 to 100"),
    "brownian_v": (math.isfinite, "a finite number"),
    "layers": (_are_layers, "whole numbers such as `7 10`, or `all`, or `none`"),
    "checkpointing_steps": (
        lambda value: bool(re.fullmatch(r"epoch|[1-9][0-9]*", value)),
        "a number of steps, or `epoch`",
    ),
}
