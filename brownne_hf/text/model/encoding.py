"""Texts as tokens, stored end to end, and padded batches of them."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brownne_hf.text.data.examples import Examples

# The tokenizer's output takes some hundred bytes a token, and larger chunks set off Python's collector.
_CHUNK = 128
_CHARACTERS_A_TOKEN = 8
_TOKENS_IN_A_WORD = 32


@dataclass(frozen=True)
class Encoded:
    """Row `r` owns elements `starts[r]` up to `starts[r + 1]` of each column."""

    columns: dict[str, np.ndarray]
    starts: np.ndarray
    pad_token_id: int
    pad_left: bool
    pairs: bool
    cut_short: int
    """How many rows were truncated."""
    unknown_share: float
    """Of the texts' own tokens, those that the vocabulary lacks."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    def lengths(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.starts[1:][rows] - self.starts[:-1][rows]

    def take(self, rows: np.ndarray) -> "Encoded":
        starts = np.concatenate([[0], np.cumsum(lengths := self.lengths(rows))])
        source = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], lengths)
        return replace(self, columns={name: ids[source] for name, ids in self.columns.items()}, starts=starts)

    def batch(self, rows: np.ndarray, width: int | None = None) -> dict[str, Tensor]:
        """A model's inputs for `rows`, on the CPU, padded to `width` or to the longest of them."""
        lengths = self.lengths(rows)[:, None]
        width = width or lengths.max()
        places = np.arange(width) - (width - lengths) * self.pad_left
        real = (places >= 0) & (places < lengths)
        source = np.where(real, self.starts[rows, None] + places, 0)
        batch = {"attention_mask": real}
        for name, column in self.columns.items():
            batch[name] = np.where(real, column[source], self.pad_token_id if name == "input_ids" else 0)
        return {name: torch.from_numpy(array.astype(np.int64)) for name, array in batch.items()}


def encode(examples: Examples, tokenizer: Any) -> Encoded:
    """Tokenise, keeping at most `tokenizer.model_max_length` tokens of each row."""
    limit = tokenizer.model_max_length
    pieces: dict[str, list[np.ndarray]] = {}
    lengths, cut_short = [0], 0
    for start in range(0, len(examples), _CHUNK):
        texts = [
            [_readable(text, tokenizer) for text in column[start : start + _CHUNK]]
            for column in examples.texts
        ]
        tokens = tokenizer(
            *texts, truncation=True, return_attention_mask=False, return_special_tokens_mask=True
        )
        # A tokenizer that adds no special tokens makes nothing of an empty text, and no model can read that.
        fillers = {"input_ids": [tokenizer.pad_token_id], "special_tokens_mask": [1]}
        for name, rows in tokens.items():
            flat = itertools.chain.from_iterable(row or fillers.get(name, [0]) for row in rows)
            pieces.setdefault(name, []).append(np.fromiter(flat, np.int32))
        lengths += [len(row) or 1 for row in tokens["input_ids"]]
        if full := [row for row, ids in enumerate(tokens["input_ids"]) if len(ids) == limit]:
            again = ([column[row] for row in full] for column in texts)
            longer = tokenizer(*again, truncation=True, max_length=limit + 1)["input_ids"]
            cut_short += sum(len(ids) > limit for ids in longer)
    columns = {name: np.concatenate(parts) for name, parts in pieces.items()}

    ids, own = columns["input_ids"], columns.pop("special_tokens_mask") == 0
    unknown = 0.0
    # GPT-2 has no unknown token, and names its end token so.
    if tokenizer.unk_token_id not in (None, tokenizer.eos_token_id):
        if tokenizer.split_special_tokens:  # A unigram vocabulary can still spell </s> as that one token.
            ids[own & np.isin(ids, tokenizer.all_special_ids)] = tokenizer.unk_token_id
        unknown = np.count_nonzero(ids[own] == tokenizer.unk_token_id) / max(1, own.sum())
    left, pairs = tokenizer.padding_side == "left", len(examples.texts) == 2
    return Encoded(
        columns, np.cumsum(lengths), tokenizer.pad_token_id, left, pairs, cut_short, float(unknown)
    )


def _readable(text: str, tokenizer: Any) -> str:
    """Enough of a long text to fill the model's window. Tokenising it all would cost as much as its size."""
    wanted = tokenizer.model_max_length + _TOKENS_IN_A_WORD
    size = _CHARACTERS_A_TOKEN * wanted
    while 2 * size < len(text):
        part = text[:size] if tokenizer.truncation_side == "right" else text[-size:]
        if len(tokenizer(part, truncation=True, max_length=wanted)["input_ids"]) == wanted:
            return part
        size *= 4
    return text
