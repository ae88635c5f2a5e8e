"""Texts as tokens, stored end to end, and padded batches of them."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brownne_hf.text.data.examples import Examples

# The tokenizer's output takes some hundred bytes a token, and larger chunks set off Python's collector.
_CHUNK = 128


@dataclass(frozen=True)
class Encoded:
    """Row `r` owns elements `starts[r]` up to `starts[r + 1]` of each column."""

    columns: dict[str, np.ndarray]
    starts: np.ndarray
    pad_token_id: int
    pad_left: bool

    def __len__(self) -> int:
        return len(self.starts) - 1

    def lengths(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.starts[1:][rows] - self.starts[:-1][rows]

    def batch(self, rows: np.ndarray, device: torch.device) -> dict[str, Tensor]:
        """A model's inputs for `rows`, padded to the longest of them."""
        lengths = self.lengths(rows)[:, None]
        places = np.arange(lengths.max()) - (lengths.max() - lengths) * self.pad_left
        real = (places >= 0) & (places < lengths)
        source = np.where(real, self.starts[rows, None] + places, 0)
        batch = {"attention_mask": real}
        for name, column in self.columns.items():
            batch[name] = np.where(real, column[source], self.pad_token_id if name == "input_ids" else 0)
        return {name: torch.from_numpy(array.astype(np.int64)).to(device) for name, array in batch.items()}


def encode(examples: Examples, tokenizer: Any) -> Encoded:
    """Tokenise, keeping at most `tokenizer.model_max_length` tokens of each row."""
    pieces: dict[str, list[np.ndarray]] = {}
    lengths = [0]
    for start in range(0, len(examples), _CHUNK):
        texts = [column[start : start + _CHUNK] for column in examples.texts]
        tokens = tokenizer(*texts, truncation=True, return_attention_mask=False)
        # A tokenizer that adds no special tokens makes nothing of an empty text, and no model can read that.
        for name, rows in tokens.items():
            filler = [tokenizer.pad_token_id if name == "input_ids" else 0]
            flat = itertools.chain.from_iterable(row or filler for row in rows)
            pieces.setdefault(name, []).append(np.fromiter(flat, np.int32))
        lengths += [len(row) or 1 for row in tokens["input_ids"]]
    columns = {name: np.concatenate(parts) for name, parts in pieces.items()}
    return Encoded(columns, np.cumsum(lengths), tokenizer.pad_token_id, tokenizer.padding_side == "left")


def count_cut_short(examples: Examples, encoded: Encoded, tokenizer: Any) -> int:
    """How many rows `encode` truncated: those that would have taken one more token."""
    limit = tokenizer.model_max_length
    full = np.flatnonzero(encoded.lengths() == limit)
    count = 0
    for start in range(0, len(full), _CHUNK):
        texts = examples.take(full[start : start + _CHUNK]).texts
        count += sum(
            len(row) > limit for row in tokenizer(*texts, truncation=True, max_length=limit + 1)["input_ids"]
        )
    return count
