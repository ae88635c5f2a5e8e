"""Loads a tokenizer, fits it to the model and the data, and saves it so that any server cuts texts alike."""

import inspect
import json
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from brownne_hf.errors import UserError, first_line, setting


def load_tokenizer(name: str | Path, revision: str | None = None) -> Any:
    missing = f"Save the model's tokenizer into {name}, with tokenizer.save_pretrained."
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    except Exception as error:  # tokenizers raises the base class for a damaged file
        raise UserError(f"The tokenizer of {name} did not load: {first_line(error)} {missing}") from error
    # Where the files are missing, transformers makes one that knows its special tokens and little else.
    if len(tokenizer) < 1000 and len(tokenizer.get_vocab().keys() - {*tokenizer.all_special_tokens}) <= 1:
        raise UserError(f"{name} has no tokenizer files. {missing}")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    return tokenizer


def fit_tokenizer(tokenizer: Any, model: Any, *, max_length: int, split_special_tokens: bool) -> None:
    """Give the model the inputs that it was pretrained with. All of it is saved with the tokenizer."""
    names = [name for name in tokenizer.model_input_names if name != "token_type_ids"]
    kinds = getattr(model.config, "type_vocab_size", 1 + ("token_type_ids" in tokenizer.model_input_names))
    if kinds > 1 and "token_type_ids" in inspect.signature(model.forward).parameters:
        names.insert(1, "token_type_ids")
    fitted = {
        "model_input_names": names,
        "model_max_length": max_length,
        "split_special_tokens": split_special_tokens,
        # Padding on the left would shift absolute positions; only XLNet's head needs it.
        "padding_side": "left" if getattr(model.config, "summary_type", None) == "last" else "right",
    }
    for name, value in fitted.items():
        setattr(tokenizer, name, value)
    tokenizer.init_kwargs.update(fitted)


def choose_max_length(tokenizer: Any, model: Any, asked: int | None, usual: int, *, pair: bool) -> int:
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None) or -1
    for name, module in model.named_modules():
        if name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None:
            limit -= module.padding_idx + 1  # RoBERTa counts positions from there.
    if asked is None:
        return min(length for length in (usual, limit, tokenizer.model_max_length) if length > 0)
    least = tokenizer.num_special_tokens_to_add(pair) + 1 + pair
    if asked < least or 0 < limit < asked:
        allowed = f"{least} to {limit}" if limit > 0 else f"at least {least}"
        raise UserError(f"{setting('max_length', asked)}: this model reads {allowed} tokens.")
    return asked


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    if tokenizer.is_fast:  # tokenizer.json keeps whatever the last call set, and some servers read only that.
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.enable_truncation(
            tokenizer.model_max_length, direction=tokenizer.truncation_side
        )
    tokenizer.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    config = {key: value for key, value in json.loads(path.read_bytes()).items() if not key.endswith("_file")}
    # Many servers still run transformers 4, and version 5 reads its spellings too.
    if config.get("tokenizer_class") == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
