"""What a user can ask of training: the estimator's keywords, and the command's flags.

None leaves the choice to the plan. Nothing changes these objects, and nothing heavy is imported here.
"""

import difflib
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, TypeVar

from brownne_hf.errors import UserError, setting
from brownne_hf.names import is_hub_name
from brownne_hf.text.data.options import Checked, Rules, check_rules

Asked = TypeVar("Asked")

SEED_RULE = (lambda value: 0 <= value < 2**32, "from 0 to 4294967295")
POSITIVE = (lambda value: 0 < value < math.inf, "a finite number above 0")
_NOT_NEGATIVE = (lambda value: 0 <= value < math.inf, "a finite number, zero or more")
_RATE = (lambda value: 0 <= value < 1, "at least 0 and below 1")


@dataclass(kw_only=True, eq=False)
class HardwareOptions(Checked):
    """How to compute. Training and prediction share these."""

    mixed_precision: Literal["auto", "int8", "float", "bf16", "fp16", "no"] = "auto"
    """auto is int8 where that is quick and faithful, else float: the fastest of bf16, fp16 and no (fp32)."""
    threads: int | None = None
    """CPU threads for each process. Default: the cores that it may use, shared out."""
    use_cpu: bool = False
    """Run on the CPU even if there is a GPU."""
    stock_path: bool = False
    """Use transformers' own forward pass, even where the fast path applies."""
    per_device_eval_batch_size: int = 128
    """The most rows scored at once; long texts go in smaller batches."""

    def check(self) -> None:
        super().check()
        check_rules(self, {"threads": POSITIVE, "per_device_eval_batch_size": POSITIVE})


@dataclass(kw_only=True, eq=False)
class ModelOptions(Checked):
    """The pretrained model, its head, its LoRA adapter and the Brownian patch."""

    model_name_or_path: str | None = None
    """A Hub name or a folder. Default: the base of --init_adapter, else one that suits the data."""
    model_revision: str | None = None
    """The Hub branch, tag or commit of the model."""
    init_adapter: str | None = None
    """Start from this LoRA adapter or run folder; it sets the LoRA rank, alpha and targets."""
    max_length: int | None = None
    """Tokens kept of each row. Default: 128 for GLUE tasks, else the model's limit up to 512."""
    split_special_tokens: bool = True
    """Read [SEP], </s> and their like in a text as plain text."""
    pooling: Literal["mean", "model"] | None = None
    """The head reads the mean of the tokens, or what the model gives it. Default: mean, where it can."""
    head_start: Literal["probe", "random"] | None = None
    """A new head is a linear model of the features, fitted before and after LoRA (the default), or random."""
    layers: tuple[str, ...] = ()
    """Layers to patch, from zero, or all, or none. Default: 7 and 10 of 12, scaled to the model; but on your
    own data none, unless another of the patch's settings is given."""
    stack: str | None = None
    """Whose layers, in a model with several stacks. Default: an encoder-decoder's encoder."""
    alpha: float | None = None
    """The noise's strength. Default: 0.01."""
    base: Literal["relu", "keep"] | None = None
    """relu swaps the activation for ReLU, as the paper does; keep only adds noise. Default: keep."""
    brownian_n: int | None = None
    """Sets the backward noise alone: each step up doubles its variance. Default: 10."""
    brownian_v: float | None = None
    """Multiplies the backward noise's variance. Default: 1."""
    lora_r: int | None = None
    """LoRA's rank. Default: 8."""
    lora_alpha: float | None = None
    """LoRA's scale, times its rank. Default: 16."""
    lora_dropout: float = 0.0
    """Dropout on LoRA's input."""
    lora_target_modules: tuple[str, ...] = ()
    """Names of the layers that get LoRA; or all-linear, the default; or query-value, as in GLUE tasks."""
    dropout: float | None = None
    """The pretrained model's dropout rate. Default: 0 after a probe, else its own."""

    def check(self) -> None:
        super().check()
        check_rules(self, _MODEL_RULES)
        for name in ("model_name_or_path", "init_adapter"):
            check_model_name(name, getattr(self, name))


@dataclass(kw_only=True, eq=False)
class LearningOptions(Checked):
    """The optimisation."""

    learning_rate: float | None = None
    """AdamW's peak rate. Default: 1e-3, or 4e-4 for GLUE tasks."""
    num_train_epochs: float | None = None
    """Default: the task's, or as suits the number of rows."""
    max_train_steps: int | None = None
    """Train for this many steps, in place of --num_train_epochs."""
    per_device_train_batch_size: int | None = None
    """Default: 16 or 32 rows a step, shared among processes and accumulation steps."""
    gradient_accumulation_steps: int = 1
    """Batches to each step."""
    gradient_checkpointing: bool = False
    """Recompute activations in the backward pass, to save memory."""
    lr_scheduler_type: Literal["linear", "cosine", "constant_with_warmup"] = "linear"
    """How the rate falls after the warm-up."""
    num_warmup_steps: int | None = None
    """Default: 6% of the steps."""
    weight_decay: float = 0.1
    """AdamW's, on every matrix."""
    max_grad_norm: float = 1.0
    """Gradients are clipped to this norm; 0 turns that off."""
    class_weight: Literal["balanced", "none"] | None = None
    """balanced lets rare classes count as much as common ones: the default, unless accuracy is to decide."""
    seed: int = 42
    """Seeds the new weights, the batch order, dropout and the noise."""
    metric_name: str | None = None
    """The metric that is reported first, and that decides a comparison. The last step is the one saved."""
    eval_strategy: Literal["auto", "epoch"] = "auto"
    """Score the validation rows after each epoch, or (auto) only as often as costs little."""

    def check(self) -> None:
        super().check()
        check_rules(self, _LEARNING_RULES)


@dataclass(kw_only=True, eq=False)
class FitOptions(HardwareOptions, LearningOptions, ModelOptions):
    """All that training needs besides the data."""


@dataclass(kw_only=True, eq=False)
class FolderOptions(Checked):
    """Where a run keeps its work."""

    output_dir: str | None = None
    """The run folder. Default: for the command, a new one under runs/; for the estimator, none."""
    overwrite_output_dir: bool = False
    """Replace the run that --output_dir holds, once the new one is complete."""
    checkpointing_steps: str = "epoch"
    """Save a checkpoint every so many steps, or after each epoch."""
    resume_from_checkpoint: str | None = None
    """Carry on the stopped run in this folder."""

    def check(self) -> None:
        super().check()
        steps = (lambda value: bool(re.fullmatch(r"epoch|[1-9][0-9]*", value)), "a number of steps, or epoch")
        check_rules(self, {"checkpointing_steps": steps})


def check_model_name(name: str, value: str | None) -> None:
    if value is not None and not (Path(value).expanduser().is_dir() or is_hub_name(value)):
        raise UserError(f"{setting(name, value)}: that is neither a folder nor a name on the Hub.")


def names_of(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


def load_options(kind: type[Asked], values: Mapping[str, Any], source: object) -> Asked:
    """Options from JSON or from Python, with each value in the type that its flag would give."""
    hints = typing.get_type_hints(kind)
    typed: dict[str, Any] = {}
    for name, value in values.items():
        if name not in names_of(kind):
            close = difflib.get_close_matches(name, names_of(kind), 1)
            remedy = f'Did you mean "{close[0]}"?' if close else "The names are those of the flags in --help."
            raise UserError(f'{source} sets "{name}", which is no setting. {remedy}')
        try:
            typed |= {} if value is None else {name: _as_type(value, hints[name])}
        except (TypeError, ValueError) as error:
            raise UserError(f"{source} sets {setting(name, value)}: it must be {error}.") from None
    return kind(**typed)


def _as_type(value: Any, hint: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return _as_type(value, arguments[0])
    if origin is tuple:
        several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        return tuple(_as_type(item, arguments[0]) for item in (value if several else [value]))
    if origin is Literal:
        if value not in arguments:
            raise ValueError(" or ".join(arguments))
        return value
    allowed, rule = _TYPES[hint]
    try:
        if isinstance(value, allowed) and isinstance(value, bool) == (hint is bool):
            return hint(value)
    except ValueError:
        pass
    raise TypeError(rule)


_TYPES: dict[type, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral | str, "a whole number"),
    float: (numbers.Real | str, "a number"),
    str: (str | numbers.Integral | os.PathLike, "a word or a whole number"),
}


def _are_layers(words: tuple[str, ...]) -> bool:
    return words in (("none",), ("all",)) or all(re.fullmatch(r"-?[0-9]+", word) for word in words)


_MODEL_RULES: Rules = {
    **dict.fromkeys(("max_length", "lora_r", "lora_alpha"), POSITIVE),
    **dict.fromkeys(("dropout", "lora_dropout"), _RATE),
    "alpha": _NOT_NEGATIVE,
    "brownian_n": (lambda value: 0 <= value <= 100, "from 0 to 100"),
    "brownian_v": (math.isfinite, "a finite number"),
    "layers": (_are_layers, "whole numbers, such as 7 and 10, or all, or none"),
}
_LEARNING_RULES: Rules = {
    **dict.fromkeys(("learning_rate", "num_train_epochs", "max_train_steps"), POSITIVE),
    **dict.fromkeys(("per_device_train_batch_size", "gradient_accumulation_steps"), POSITIVE),
    **dict.fromkeys(("num_warmup_steps", "weight_decay", "max_grad_norm"), _NOT_NEGATIVE),
    "seed": SEED_RULE,
}
