"""How much a pretrained language model forgets when it is patched: its loss on English, before any training.

    python scripts/experiments/measure_swap.py english.txt FacebookAI/roberta-base

Every setting sees the same tokens and masks, with the noise on and dropout off. The first four have alpha
0.01. The last two state stronger noise in two ways: as one alpha, and as a share of each layer's output.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

import brownne_hf
from brownne_hf.plugin import count_layers

ROWS, LENGTH = 16, 128
MASKED_SHARE = 0.15
STRONG, RELATIVE = 0.05, 0.2


def batch(text: str, tokenizer: Any, masked: bool) -> dict[str, torch.Tensor]:
    rows = tokenizer(text, max_length=LENGTH, truncation=True, return_overflowing_tokens=True).input_ids
    if len(rows) <= ROWS:
        raise SystemExit(f"The text is too short: it needs more than {ROWS * LENGTH} tokens.")
    ids = torch.tensor(rows[:ROWS])
    if not masked:
        return {"input_ids": ids, "labels": ids}
    hidden = torch.rand(ids.shape, generator=torch.Generator().manual_seed(0)) < MASKED_SHARE
    hidden &= ~torch.isin(ids, torch.tensor(tokenizer.all_special_ids))
    return {
        "input_ids": ids.masked_fill(hidden, tokenizer.mask_token_id),
        "labels": ids.masked_fill(~hidden, -100),
    }


def noise_shares(model: Any, inputs: dict[str, torch.Tensor]) -> list[float]:
    """Each layer's noise at alpha 1 over its activation's output, both as root mean squares."""
    shares = []
    for module in brownne_hf.patch(brownne_hf.unpatch(model), "all", base="keep").base_model.modules():
        if isinstance(module, brownne_hf.BrownianReLU):
            module.register_forward_hook(
                lambda _, x, y: shares.append((x[0].abs().mean() / y.square().mean()).sqrt().item())
            )
    model(**inputs)
    return shares


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text_file", type=Path)
    parser.add_argument("model", help="a masked or causal language model")
    options = parser.parse_args()

    model = brownne_hf.from_pretrained(options.model, dtype=torch.float32)
    text = " ".join(options.text_file.read_text(encoding="utf-8").split())
    inputs = batch(text, AutoTokenizer.from_pretrained(options.model), masked=not model.can_generate())
    two = [count_layers(model) * layer // 12 for layer in (7, 10)]
    print(f"unpatched: {model(**inputs).loss:.2f}")
    shares = noise_shares(model, inputs)
    typical = STRONG * statistics.median(shares)
    print(f"At alpha {STRONG}, the noise is {typical:.0%} of a median layer's output.")
    relative = {layer: RELATIVE / share for layer, share in enumerate(shares)}
    settings: dict[str, dict[str, Any]] = {
        **{
            f"{b}, layers {own}": {"base": b, "layers": own} for b in ("keep", "relu") for own in (two, "all")
        },
        f"keep, alpha {STRONG}": {"base": "keep", "layers": "all", "alpha": STRONG},
        f"keep, {RELATIVE:.0%} of the output": {"base": "keep", "layers": relative},
    }
    for name, keywords in settings.items():
        torch.manual_seed(0)
        with brownne_hf.sampling(brownne_hf.patch(brownne_hf.unpatch(model), **keywords)):
            print(f"{name}: {model(**inputs).loss:.2f}")


if __name__ == "__main__":
    main()
