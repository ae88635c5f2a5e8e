"""Loads a saved model or adapter as it was saved, or fails: no weight is dropped, and none is made up."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from torch import nn

from .describe import position_offset
from .files import (
    ADAPTER_CONFIG,
    CONFIG,
    DOWNLOAD_KEYWORDS,
    LOCATION_KEYWORDS,
    base_of,
    locate,
    only,
    read_adapter,
    read_config,
    require,
)
from .find import find_activations
from .patched import PatchedActivation, own_activation
from .patching import install, unpatch
from .pooled import set_pooling
from .pooling import can_pool_by_mean
from .record import KEY, WEIGHTS_FIELD, Record
from .saving import Scope, mark
from .tree import Node, grow, is_pretrained

_ADAPTER_KEYWORDS = ("adapter_name", "is_trainable", "autocast_adapter_dtype", "torch_device")
# For adapters that were saved without a record.
_CLASS_BY_TASK = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "FEATURE_EXTRACTION": "AutoModel",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
}
# For these tasks PEFT's wrapper expects the adapter to hold a head, under one of these names.
_TASKS_WITH_HEADS = ("SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS")
_HEADS = {"classifier", "score", "qa_outputs"}


def from_pretrained(
    path: str | os.PathLike[str],
    *,
    model_class: Any = None,
    base_model: str | os.PathLike[str] | nn.Module | None = None,
    **kwargs: Any,
) -> Any:
    """Load a model or a PEFT adapter from a folder or the Hub, patched as it was saved, in eval mode.

    An adapter comes back as a `PeftModel` on its base; `base_model` (a path, or a loaded model) replaces the
    base that it names. `model_class` replaces the saved class: another head, or an Auto class for remote
    code. Other keywords go to transformers' `from_pretrained`, or to PEFT's if they are its own, as
    `is_trainable` is. Weights are read from safetensors files; pickled adapters are refused.
    """
    path = os.fspath(path)
    if locate(path, ADAPTER_CONFIG, kwargs):
        return _load_adapter(path, model_class, base_model, kwargs).eval()
    saved = _read_model(path, kwargs)
    if base_model is not None:
        raise ValueError(f"base_model is for adapters, and {path} has no {ADAPTER_CONFIG}.")
    return _load_whole(path, *saved, model_class, kwargs).eval()


def _read_model(path: str, kwargs: dict[str, Any]) -> tuple[dict[str, Any], Record | None]:
    absent = f"{path} has neither {CONFIG} nor {ADAPTER_CONFIG}; save_pretrained writes them."
    return read_config(require(path, CONFIG, kwargs, absent))


def _load_whole(
    path: str, config: dict[str, Any], record: Record | None, model_class: Any, kwargs: dict[str, Any]
) -> Any:
    # A config that was written by a call of its own may name the class that it first came from, while its
    # record may know only the part that was patched.
    names = [*([record.model_class] if record else []), *(config.get("architectures") or [None])]
    for candidate in [model_class] if model_class else _transformers_classes(names, path):
        model, report = _load_model(path, record, candidate, kwargs)
        misfits = [
            *(f"{key} would be dropped" for key in sorted(report["unexpected_keys"])),
            *(f"{key} would be random" for key in _used(model, report["missing_keys"])),
        ]
        if model_class or record is None or not misfits:
            return model
    raise ValueError(
        f"The weights in {path} do not fit a {type(model).__name__}: {misfits[0]}. Pass the class that they "
        "were saved from as model_class=..., or any class to accept the difference."
    )


def _load_model(
    path: str, record: Record | None, model_class: Any, kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    # Left unsaid, an Auto class stops to ask about remote code.
    defaults = {"trust_remote_code": False, **({"use_safetensors": True, **record.masked} if record else {})}
    model, report = model_class.from_pretrained(path, **(defaults | kwargs), output_loading_info=True)
    if record is not None:
        for name in (KEY, WEIGHTS_FIELD):
            vars(model.config).pop(name, None)
        _restore(model, record, path)
    return model, report


def _load_adapter(path: str, model_class: Any, base: Any, kwargs: dict[str, Any]) -> Any:
    from peft import PeftModel
    from safetensors import safe_open

    config, record = read_adapter(path, **kwargs)
    absent = f"{path} has no adapter_model.safetensors; save it with safe_serialization=True."
    file = Path(require(path, "adapter_model.safetensors", kwargs, absent))
    with safe_open(file, "pt") as weights:
        keys = [key.replace(".base_layer.", ".") for key in weights.keys()]  # noqa: SIM118

    if not isinstance(base, nn.Module):
        # The config is updated too, so that saving the adapter again names the base that it now sits on.
        if base is not None:
            config.base_model_name_or_path, config.revision = os.fspath(base), None
        else:
            config.base_model_name_or_path = base_of(file.parent, config, record)
            config.revision = record.base_revision if record else config.revision
        base_kwargs = {k: v for k, v in kwargs.items() if k not in _ADAPTER_KEYWORDS + LOCATION_KEYWORDS}
        base, new = _load_base(path, config, record, model_class, base_kwargs)
        _check_supplied(new, keys, path)
    elif record is not None and record.base_path is not None:
        config.base_model_name_or_path = getattr(base, "name_or_path", None)
    if record is not None:
        _fit(base, record, path, kwargs)
        _restore(base, record, path)
        mark(base, Scope.ADAPTERS)

    if config.task_type in _TASKS_WITH_HEADS and not config.is_prompt_learning and not _has_head(keys):
        config.task_type = None  # transformers' `add_adapter` leaves the head with the base.
    # A Trainer checkpoint is there to be resumed, and its optimizer needs the weights that it trained.
    resumable = (file.parent / "optimizer.pt").is_file() and not config.is_prompt_learning
    keywords = {"is_trainable": resumable} | only(
        kwargs, _ADAPTER_KEYWORDS + LOCATION_KEYWORDS + DOWNLOAD_KEYWORDS
    )
    try:
        return PeftModel.from_pretrained(base, path, config=config, strict_adapter_check="error", **keywords)
    except (KeyError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "state_dict" not in str(error):
            raise
        saved_on = f"a {record.model_class}" if record else "it was saved"
        raise ValueError(
            f"The adapter in {path} does not fit this {type(base).__name__}: "
            f"{' '.join(str(error).split())[:300]}\nLoad it as {saved_on}, on the base that it was trained "
            "on. For the backbone alone, then take model.get_base_model().base_model."
        ) from error


def _has_head(keys: list[str]) -> bool:
    return any(not _HEADS.isdisjoint(key.split(".")) and ".lora_" not in key for key in keys)


def _load_base(
    path: str, config: Any, record: Record | None, model_class: Any, kwargs: dict[str, Any]
) -> tuple[Any, list[str]]:
    """The base, and the names of its weights that its files did not supply."""
    name = config.base_model_name_or_path
    defaults: dict[str, Any] = {"revision": config.revision}
    stock, own_record = _read_model(name, defaults | kwargs)
    if record is None:
        names = [(config.auto_mapping or {}).get("base_model_class") or _CLASS_BY_TASK.get(config.task_type)]
    else:
        names = [record.model_class]
        defaults |= _label_fields(record)
        # The base may have come with a head of another size, which the adapter's replaces.
        defaults["ignore_mismatched_sizes"] = bool(config.modules_to_save)
        # RoBERTa fixes its positions by the pad id as it is built. An added token has no row until `_fit`.
        if record.pad_token_id is not None and record.pad_token_id < stock.get("vocab_size", 0):
            defaults["pad_token_id"] = record.pad_token_id
    model_class = model_class or _transformers_classes(names, path)[0]
    base, report = _load_model(name, own_record, model_class, defaults | kwargs)
    return base, _used(base, {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])})


def _used(model: Any, keys: Collection[str]) -> list[str]:
    """Those that name weights. A bare backbone builds a pooler that its checkpoint may never have had."""
    spare = ("pooler.",) if model.base_model is model else ()
    return [key for key, _ in model.named_parameters() if key in keys and not key.startswith(spare)]


def _check_supplied(new: list[str], keys: list[str], path: str) -> None:
    if lost := [name for name in new if not any(key.endswith(f".{name}") for key in keys)]:
        raise ValueError(
            f"Neither the adapter in {path} nor its base holds {lost[0]}, so it would be random. Pass the "
            "model that has it as base_model=..., and in training list new modules in modules_to_save."
        )


def _label_fields(record: Record) -> dict[str, Any]:
    fields: dict[str, Any] = {"problem_type": record.problem_type}
    if record.labels:
        fields["id2label"] = dict(enumerate(record.labels))
        fields["label2id"] = {label: index for index, label in enumerate(record.labels)}
    return fields


def _fit(base: Any, record: Record, path: str, kwargs: dict[str, Any]) -> None:
    """Give the base the adapter's labels, pad id and vocabulary, whoever loaded it. Keywords win."""
    if not is_pretrained(base):
        return
    if len(record.labels or ()) == len(base.config.id2label or ()) and "id2label" not in kwargs:
        base.config.update({name: kwargs.get(name, value) for name, value in _label_fields(record).items()})
    text = base.config.get_text_config()
    if record.pad_token_id is not None and "pad_token_id" not in kwargs:
        if position_offset(base) not in (None, record.pad_token_id) and record.pad_token_id < text.vocab_size:
            raise ValueError(
                f"The adapter in {path} counts positions from pad id {record.pad_token_id}, and this base "
                f"from {position_offset(base)}. Load the base with pad_token_id={record.pad_token_id}."
            )
        text.pad_token_id = record.pad_token_id
    if record.vocab_size not in (None, getattr(text, "vocab_size", None)):
        base.resize_token_embeddings(record.vocab_size, mean_resizing=False)


def _restore(model: nn.Module, record: Record, path: str) -> None:
    nodes = list(find_activations(grow(model)))
    patches = {}
    for entry in record.activations:
        found = _named(nodes, entry.name, f"{getattr(model, 'base_model_prefix', '')}.")
        if len({node.name for node in found}) != 1:
            raise ValueError(
                f"{path} was patched at {entry.name}, which this {type(model).__name__} does not have. "
                f"Load it as a {record.model_class}, with the version of transformers that saved it."
            )
        for node in found:
            patches[node] = PatchedActivation(own_activation(node), entry.alpha, entry.n, entry.v, entry.base)
    install(unpatch(model), patches)
    if can_pool_by_mean(model):  # Another head has no use for the pooling.
        set_pooling(model, record.pooling)


def _named(nodes: list[Node], name: str, prefix: str) -> list[Node]:
    """With another head, a name gains or loses the backbone's prefix. In a part's record it has lost more."""
    same = [node for node in nodes if node.name.removeprefix(prefix) == name.removeprefix(prefix)]
    return same or [node for node in nodes if node.name.endswith(f".{name}")]


def _transformers_classes(names: Iterable[str | None], path: str) -> list[Any]:
    """Only transformers' own model classes: a name in a file must not be able to run anything else."""
    import transformers

    found = {name: getattr(transformers, name or "", None) for name in names}
    classes = [
        value
        for name, value in found.items()
        if isinstance(value, type)
        and (issubclass(value, transformers.PreTrainedModel) or name in _CLASS_BY_TASK.values())
    ]
    if not classes:
        raise ValueError(
            f"{path} names the model class {next(iter(found))!r}, which transformers does not have. Pass the "
            "class as model_class=...; for remote code, an Auto class with trust_remote_code=True."
        )
    return classes
