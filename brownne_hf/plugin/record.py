"""The stored format: one versioned JSON record, kept inside the config that is saved with the weights.

Inside, so that it goes wherever the config goes and is overwritten with it. A full model holds it in
config.json under "brownne_hf". An adapter holds it in adapter_config.json under "auto_mapping", the one
free-form field that PEFT reads without a warning.

Where a stock loader would silently build the wrong model (GELU for ReLU, the first token for the mean, other
labels), fields that it cannot do without are overwritten with a note, and `masked` keeps their values.
"""

import copy
from dataclasses import asdict, dataclass, field
from typing import Any, get_args

from .patched import Base
from .pooled import Pooling

FORMAT_VERSION = 2
KEY = "brownne_hf"
# Its spaces keep it from ever being the name of a Hub repository.
NOTE = "Load this model with brownne_hf.from_pretrained (from the brownne-hf package)"

# transformers reads the first for every architecture; serving engines read the activation's name.
WEIGHTS_FIELD = "transformers_weights"
_ACTIVATION_FIELDS = ("hidden_act", "hidden_activation", "activation_function", "activation")
# Loaders that build an adapter's base read this. Those that are handed a base do not.
BASE_FIELD = "base_model_name_or_path"


@dataclass(frozen=True)
class SavedActivation:
    name: str
    alpha: float
    n: int
    v: float
    base: Base


@dataclass(frozen=True)
class Record:
    """The patch, and what PEFT omits about the model under an adapter."""

    activations: tuple[SavedActivation, ...]
    model_class: str
    labels: tuple[str, ...] | None = None
    problem_type: str | None = None
    pad_token_id: int | None = None
    vocab_size: int | None = None
    base_revision: str | None = None
    masked: dict[str, Any] = field(default_factory=dict)
    # Since format 2.
    base_path: str | None = None
    pooling: Pooling | None = None


def embed(config: dict[str, Any], record: Record) -> dict[str, Any]:
    """The contents of a config file, with the record added and the note in the fields that it masks."""
    entry = {KEY: {"format_version": FORMAT_VERSION, **asdict(record)}}
    if "peft_type" in config:
        entry = {"auto_mapping": {**(config.get("auto_mapping") or {}), **entry}}
    return config | dict.fromkeys(record.masked, NOTE) | entry


def extract(config: dict[str, Any], source: str) -> tuple[dict[str, Any], Record | None]:
    """The inverse of `embed`: the config as its own library wrote it, and the record if there is one."""
    config = dict(config)
    if "peft_type" in config:
        holder = dict(config.get("auto_mapping") or {})
        stored = holder.pop(KEY, None)
        config["auto_mapping"] = holder or None
    else:
        stored = config.pop(KEY, None)
    if stored is None:
        return config, None
    record = _parse(stored, source)
    return config | record.masked, record


def fields_to_mask(config: Any) -> dict[str, Any]:
    """Where the note stops every stock loader of PEFT's or transformers' config, with the true values."""
    if hasattr(config, "peft_type"):
        return {"peft_type": config.peft_type}
    activations = {name: vars(config)[name] for name in _ACTIVATION_FIELDS if _accepts_note(config, name)}
    return {WEIGHTS_FIELD: None, **activations}


def _accepts_note(config: Any, name: str) -> bool:
    """The config itself must stay readable, by tokenizers and by us, and a few validate this field."""
    if not isinstance(vars(config).get(name), str):
        return False
    from huggingface_hub.errors import StrictDataclassError

    trial = copy.copy(config)
    try:
        setattr(trial, name, NOTE)
        trial.validate()
    except StrictDataclassError:
        return False
    return True


def _parse(stored: Any, source: str) -> Record:
    try:
        fields = dict(stored)
        version = fields.pop("format_version")
        if version <= FORMAT_VERSION:
            fields["activations"] = tuple(SavedActivation(**entry) for entry in fields["activations"])
            fields["labels"] = fields["labels"] and tuple(fields["labels"])
            record = Record(**fields)
            _check(record)
            return record
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f'The "{KEY}" record in {source} is damaged ({error!r}); save the model again.'
        ) from error
    raise ValueError(
        f"{source} was saved in format {version}, and this brownne_hf reads up to {FORMAT_VERSION}. "
        "Upgrade brownne-hf to load it."
    )


def _check(record: Record) -> None:
    # Masked values become keywords of a loader, so a file must not be able to name others.
    if unknown := record.masked.keys() - {"peft_type", BASE_FIELD, WEIGHTS_FIELD, *_ACTIVATION_FIELDS}:
        raise ValueError(f"masked holds {sorted(unknown)}")
    if record.pooling not in (None, *get_args(Pooling)):
        raise ValueError(f"pooling is {record.pooling!r}")
    if not isinstance(record.base_path, str | None):
        raise ValueError(f"base_path is {record.base_path!r}")
    for activation in record.activations:
        if activation.base not in get_args(Base):
            raise ValueError(f"base is {activation.base!r}")
