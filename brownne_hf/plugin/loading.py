"""Loads a saved model or adapter with its patch."""

import json
import os
import re
from pathlib import Path
from typing import Any

from torch import nn

from .find import find_activations
from .patched import PatchedActivation, own_activation
from .patching import install, unpatch
from .record import KEY, Record, extract
from .tree import grow

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_DOWNLOAD_KEYWORDS = ("cache_dir", "force_download", "local_files_only", "token")
# These say where the saved folder is, and mean nothing to an adapter's base.
_LOCATION_KEYWORDS = ("revision", "subfolder")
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
    if adapter := _read(path, "adapter_config.json", kwargs):
        model = _load_adapter(path, *adapter, model_class, base_model, kwargs)
    elif base_model is not None:
        raise ValueError(f"base_model is for adapters, and {path} has no adapter_config.json.")
    else:
        model = _load_model(path, model_class, kwargs)
    return model.eval()


def read_adapter(path: str | os.PathLike[str], **hub_kwargs: Any) -> tuple[Any, Record | None]:
    """An adapter's own PEFT config, and its record if it was saved with one. No model is loaded."""
    from peft import PeftConfig

    adapter = _read(os.fspath(path), "adapter_config.json", hub_kwargs)
    if adapter is None:
        raise ValueError(f"{path} is no adapter: it has no adapter_config.json.")
    return PeftConfig.from_peft_type(**adapter[0]), adapter[1]


def _load_model(path: str, model_class: Any, kwargs: dict[str, Any]) -> Any:
    saved = _read(path, "config.json", kwargs)
    if saved is None:
        raise ValueError(
            f"{path} has neither config.json nor adapter_config.json; save_pretrained writes them."
        )
    config, record = saved
    model_class = model_class or _transformers_class((config.get("architectures") or [None])[0], path)
    if record is None:
        return model_class.from_pretrained(path, **kwargs)
    model = model_class.from_pretrained(path, **{"use_safetensors": True, **record.masked, **kwargs})
    for name in (KEY, "transformers_weights"):
        vars(model.config).pop(name, None)
    _restore(model, record, path)
    return model


def _load_adapter(
    path: str,
    fields: dict[str, Any],
    record: Record | None,
    model_class: Any,
    base: Any,
    kwargs: dict[str, Any],
) -> Any:
    from peft import PeftConfig, PeftModel

    config = PeftConfig.from_peft_type(**fields)
    if _locate(path, "adapter_model.safetensors", kwargs) is None:
        raise ValueError(f"{path} has no adapter_model.safetensors; save it with safe_serialization=True.")
    if not isinstance(base, nn.Module):
        base_kwargs = {k: v for k, v in kwargs.items() if k not in _ADAPTER_KEYWORDS + _LOCATION_KEYWORDS}
        base = _load_base(path, config, record, model_class, base, base_kwargs)
    if record is not None:
        _restore(base, record, path)
    keywords = _only(kwargs, _ADAPTER_KEYWORDS + _LOCATION_KEYWORDS + _DOWNLOAD_KEYWORDS)
    return PeftModel.from_pretrained(base, path, config=config, **keywords)


def _load_base(
    path: str, config: Any, record: Record | None, model_class: Any, name: Any, kwargs: dict[str, Any]
) -> Any:
    # The config is updated too, so that saving the adapter again names the base that it now sits on.
    if name is not None:
        config.base_model_name_or_path, config.revision = os.fspath(name), None
    elif record is not None:
        config.revision = record.base_revision
    defaults: dict[str, Any] = {"revision": config.revision}
    if not config.base_model_name_or_path:
        raise ValueError(f"The adapter in {path} does not name its base model; pass it as base_model=...")
    if record is None:
        class_name = (config.auto_mapping or {}).get("base_model_class") or _CLASS_BY_TASK.get(
            config.task_type
        )
    else:
        class_name = record.model_class
        defaults["problem_type"] = record.problem_type
        if record.labels:
            defaults["id2label"] = dict(enumerate(record.labels))
            defaults["label2id"] = {label: index for index, label in enumerate(record.labels)}
            # The base may have come with a head of another size, which the adapter's replaces.
            defaults["ignore_mismatched_sizes"] = bool(config.modules_to_save)
    model_class = model_class or _transformers_class(class_name, path)
    base = _load_model(config.base_model_name_or_path, model_class, defaults | kwargs)
    if record is not None:
        text = base.config.get_text_config()
        if record.pad_token_id is not None and "pad_token_id" not in kwargs:
            text.pad_token_id = record.pad_token_id
        if record.vocab_size not in (None, getattr(text, "vocab_size", None)):
            base.resize_token_embeddings(record.vocab_size, mean_resizing=False)
    return base


def _restore(model: nn.Module, record: Record, path: str) -> None:
    # With another head, the same activation's name gains or loses the backbone's prefix.
    prefix = f"{getattr(model, 'base_model_prefix', '')}."
    saved = {activation.name.removeprefix(prefix): activation for activation in record.activations}
    nodes = {node: node.name.removeprefix(prefix) for node in find_activations(grow(model))}
    if missing := sorted(saved.keys() - nodes.values()):
        raise ValueError(
            f"{path} was patched at {missing[0]}, which this {type(model).__name__} does not have. "
            f"Load it as a {record.model_class}, with the version of transformers that saved it."
        )
    patches = {
        node: PatchedActivation(own_activation(node), entry.alpha, entry.n, entry.v, entry.base)
        for node, name in nodes.items()
        if (entry := saved.get(name))
    }
    install(unpatch(model), patches)


def _transformers_class(name: str | None, path: str) -> Any:
    """Only transformers' own model classes: a name in a file must not be able to run anything else."""
    import transformers

    found = getattr(transformers, name or "", None)
    if isinstance(found, type) and (
        issubclass(found, transformers.PreTrainedModel) or name in _CLASS_BY_TASK.values()
    ):
        return found
    raise ValueError(
        f"{path} names the model class {name!r}, which transformers does not have. "
        "Pass the class as model_class=..."
    )


def _read(path: str, file_name: str, kwargs: dict[str, Any]) -> tuple[dict[str, Any], Record | None] | None:
    file = _locate(path, file_name, kwargs)
    if file is None:
        return None
    try:
        config = dict(json.loads(Path(file).read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{file} is not a JSON config ({error}); save or download the model again."
        ) from error
    return extract(config, file)


def _locate(path: str, file_name: str, kwargs: dict[str, Any]) -> str | None:
    from transformers.utils import cached_file

    if not Path(path).is_dir() and not _HUB_NAME.fullmatch(path):
        raise ValueError(f"{path} is neither a folder nor the name of a Hub repository.")
    return cached_file(
        path,
        file_name,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
        **_only(kwargs, _DOWNLOAD_KEYWORDS + _LOCATION_KEYWORDS),
    )


def _only(kwargs: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name in names}
