"""Derives the record from a model as it is now, and decides which stock loaders must be stopped."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from .patched import PatchedActivation
from .pooled import is_hooked, pooling_of, pools_natively
from .record import BASE_FIELD, NOTE, Record, SavedActivation, fields_to_mask
from .tree import grow, is_pretrained, unwrap


def describe(model: nn.Module, config: Any, base_path: str | None) -> tuple[Record, dict[str, Any]]:
    """The record that belongs in `config`, which is PEFT's or transformers', and the fields to set there.

    Fields that get the note are listed in the record's `masked`, with their true values.
    """
    bare: Any = unwrap(model)[0]
    activations = tuple(
        SavedActivation(name, p.alpha, p.n, p.v, p.base_name) for name, p in patches_of(model).items()
    )
    record = Record(activations, type(bare).__name__.removeprefix("FSDP"), pooling=pooling_of(bare))
    altered = is_hooked(bare) or any(patch.swapped for patch in patches_of(model).values())
    if not hasattr(config, "peft_type") or not is_pretrained(bare):
        return replace(record, masked=fields_to_mask(config) if altered else {}), {}

    name = config.base_model_name_or_path
    if name == NOTE:  # PEFT's own loader read it from a file of ours.
        name = bare.name_or_path
    stock = _stock_config(bare, name, config.revision)
    if pools_natively(bare):
        altered |= (
            stock.classifier_pooling != record.pooling if stock else not name and record.pooling == "mean"
        )
    masked = fields_to_mask(config) if altered else {}
    commit = _cached_commit(bare.name_or_path)
    faithful = stock is not None and _builds_alike(bare, stock) and _loads_all_of(config, commit)
    if base_path is not None or (name and not faithful):
        masked[BASE_FIELD] = base_path or name
    record = replace(record, **_own_facts(bare), base_revision=config.revision or commit, base_path=base_path)
    return replace(record, masked=masked), {BASE_FIELD: name}


def patches_of(model: nn.Module) -> dict[str, PatchedActivation]:
    return {node.name: node.value for node in grow(model).walk() if isinstance(node.value, PatchedActivation)}


def position_offset(model: Any) -> int | None:
    """The pad id that RoBERTa and its kin count positions from. It is fixed as they are built."""
    embeddings = getattr(getattr(model, "base_model", None), "embeddings", None)
    return getattr(embeddings, "padding_idx", None) if hasattr(embeddings, "position_embeddings") else None


def _own_facts(model: Any) -> dict[str, Any]:
    facts = _facts(model.config)
    if (offset := position_offset(model)) is not None:
        facts["pad_token_id"] = offset
    return facts


def _facts(config: Any) -> dict[str, Any]:
    labels, text = config.id2label, config.get_text_config()
    return {
        "labels": tuple(labels[index] for index in sorted(labels, key=int)) if labels else None,
        "problem_type": config.problem_type,
        "pad_token_id": getattr(text, "pad_token_id", None),
        "vocab_size": getattr(text, "vocab_size", None),
    }


def _builds_alike(model: Any, stock: Any) -> bool:
    """Whether the base's own config gives a model with these labels and outputs."""
    ours, theirs = _own_facts(model), _facts(stock)
    for facts in (ours, theirs):
        # Training fills this in, and it is what a pipeline assumes.
        facts["problem_type"] = facts["problem_type"] or "single_label_classification"
        if model.can_generate() and position_offset(model) is None:
            del facts["pad_token_id"]
    return ours == theirs


def _loads_all_of(adapter: Any, main_commit: str | None) -> bool:
    """transformers' loaders take the base's main branch, and in 5.17 they drop a trained head in silence."""
    import transformers

    drops_head = transformers.__version__.startswith("5.17.") and getattr(adapter, "modules_to_save", None)
    return adapter.revision in (None, "main", main_commit) and not drops_head


def _stock_config(model: Any, name: str | None, revision: str | None) -> Any:
    """The config that a stock loader would find for the base, if it is at hand without a download."""
    if not name:
        return None
    try:
        return type(model.config).from_pretrained(name, revision=revision, local_files_only=True)
    except Exception:  # Whatever is wrong with the base's files, the trained adapter must still be saved.
        return None


def _cached_commit(name: str) -> str | None:
    """The commit that a Hub model's main branch had when it was last loaded. Models do not keep it."""
    from huggingface_hub import try_to_load_from_cache

    if not name or Path(name).exists():
        return None
    try:
        path = try_to_load_from_cache(name, "config.json")
    except ValueError:  # a folder that is gone, and whose name no Hub repository could have
        return None
    return Path(path).parent.name if isinstance(path, str) else None
