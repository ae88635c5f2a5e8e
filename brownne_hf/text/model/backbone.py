"""Loads a pretrained model with a head for the user's labels, and knows it again later."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from brownne_hf.errors import UserError, first_line, setting
from brownne_hf.records import first_difference
from brownne_hf.text.model.dropout import dropout_fields
from brownne_hf.text.model.head import label_order, output_layer_name, realign
from brownne_hf.text.model.tokenizer import load_tokenizer
from brownne_hf.text.objectives.base import Objective

# Config fields that saving the same model again may change, or that the run sets itself.
_INCIDENTAL = re.compile(
    r"^_|version|dtype|label|problem_type|dropout|pdrop|use_cache|pad_token|checkpointing"
)


@dataclass(frozen=True)
class Backbone:
    name: str
    revision: str | None
    model: Any
    tokenizer: Any
    own_modules: tuple[str, ...]
    """The head: trained in full, and saved with the adapter."""
    kept_output: bool
    """Whether the checkpoint had been trained on the same labels."""
    new_weights: frozenset[str]
    """The names of the weights that the checkpoint lacked."""
    fingerprint: dict[str, Any]

    def require_same(self, stored: Mapping[str, Any] | None, subject: object) -> None:
        """Runs of format 1 stored no fingerprint."""
        if difference := first_difference(stored or {}, self.fingerprint):
            raise UserError(
                f"{self.name} is not the model that {subject} was trained on, or it is damaged: that had "
                f"{difference}. Say where the original is with `model_name_or_path`."
            )


def load_backbone(
    name: str,
    revision: str | None,
    objective: Objective,
    *,
    dropout: float | None = None,
    tokenizer: Any = None,
) -> Backbone:
    """In fp32, whatever the checkpoint stores. Only its head may be new."""
    asked = setting("model_name_or_path", name)
    name = str(Path(name).expanduser()) if name.startswith("~") else name
    if (Path(name) / "adapter_config.json").exists() and not (Path(name) / "config.json").exists():
        raise UserError(f"{asked}: that is an adapter. Pass it as `init_adapter`.")
    source = {"revision": revision, "trust_remote_code": False}
    with loading(asked):
        config = transformers.AutoConfig.from_pretrained(name, **source)
        fields = transformers.PreTrainedConfig.get_config_dict(name, revision=revision)[0]
        tokenizer = tokenizer or load_tokenizer(name, revision)
        old_labels = [label for _, label in sorted(config.id2label.items())]
        _configure(config, objective, dropout, tokenizer.pad_token_id)
        model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            use_kernels=False,  # They are fetched from the Hub at each train() and eval(), even offline.
            **source,
        )

    weights, inner = dict(model.named_parameters()), f"{model.base_model_prefix}."
    fresh = weights.keys() & {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if lost := sorted(key for key in fresh if key.startswith(inner) and ".pooler" not in key):
        raise UserError(
            f"{asked}: {len(lost)} of the model's weights are missing from its files or of another size "
            f"than its config says, such as {lost[0]}. Only the head may be new: use the whole checkpoint."
        )
    output = output_layer_name(model)
    order = None if f"{output}.weight" in fresh else label_order(old_labels, objective.names)
    kept = realign(model.get_submodule(output), order)
    keys = fresh | {f"{output}.weight"}
    own = sorted({key.rpartition(".")[0] if key.startswith(inner) else key.partition(".")[0] for key in keys})
    frozen = [w for key, w in weights.items() if not key.startswith(tuple(f"{module}." for module in own))]
    return Backbone(
        name, revision, model, tokenizer, tuple(own), kept, frozenset(fresh), _fingerprint(frozen, fields)
    )


@contextlib.contextmanager
def loading(subject: str) -> Iterator[None]:
    """Turns errors into messages, and keeps transformers from reporting the new head as missing weights."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(max(verbosity, transformers.logging.ERROR))
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = first_line(error)
        if "trust_remote_code" in str(error):
            reason = "it needs code of its own, which the trainer never runs. Choose another model."
        raise UserError(f"{subject} did not load: {reason}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def _configure(config: Any, objective: Objective, dropout: float | None, pad_token_id: int) -> None:
    config.id2label = dict(enumerate(objective.names))
    config.label2id = {label: index for index, label in enumerate(objective.names)}
    config.problem_type = objective.problem_type
    text = config.get_text_config()
    # A decoder reads its last token that is not the config's pad token, so the tokenizer's must be the same.
    text.pad_token_id = pad_token_id
    if hasattr(text, "use_cache"):
        text.use_cache = False
    if dropout is not None:
        for field in dropout_fields(text):
            setattr(text, field, dropout)


def _fingerprint(weights: list[torch.Tensor], config: Mapping[str, Any]) -> dict[str, Any]:
    """The sum of the weights' bits does not depend on how a release of transformers names or fuses them."""
    total = sum(int(weight.detach().view(torch.int32).sum(dtype=torch.int32)) for weight in weights)
    plain = {key: value for key, value in config.items() if isinstance(value, str | int | float)}
    return {"weights checksum": total % 2**32} | {k: v for k, v in plain.items() if not _INCIDENTAL.search(k)}
