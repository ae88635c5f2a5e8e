"""Real checkpoints train patched, and a fresh process with another seed gets the same logits from disk."""

import subprocess
import sys

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model

from brownne_hf import patch
from brownne_hf.plugin import read_adapter

IDS = torch.arange(1000, 1016).view(2, 8)
TEXT = {"input_ids": IDS, "labels": torch.tensor([0, 2])}
LANGUAGE = {"input_ids": IDS, "labels": IDS}
IMAGE = {
    "pixel_values": torch.linspace(-1, 1, 3 * 224 * 224).view(1, 3, 224, 224),
    "labels": torch.tensor([2]),
}
NEW_HEAD = {"num_labels": 3, "ignore_mismatched_sizes": True}

RELOAD = """
import sys, torch, brownne_hf
torch.manual_seed(1)
inputs, expected = torch.load(f"{sys.argv[1]}/expected.pt")
for name, logits in expected.items():
    model = brownne_hf.from_pretrained(f"{sys.argv[1]}/{name}", dtype="float32")
    torch.testing.assert_close(model(**inputs).logits, logits, rtol=1e-4, atol=1e-4)
"""


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "head", "inputs", "stack"),
    [
        ("FacebookAI/roberta-base", "SequenceClassification", TEXT, None),
        ("answerdotai/ModernBERT-base", "SequenceClassification", TEXT, None),
        ("openai-community/gpt2", "CausalLM", LANGUAGE, None),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "CausalLM", LANGUAGE, None),
        ("google/flan-t5-small", "Seq2SeqLM", LANGUAGE, "decoder"),
        ("google/vit-base-patch16-224", "ImageClassification", IMAGE, None),
    ],
)
def test_a_real_checkpoint_trains_and_reloads(name, head, inputs, stack, tmp_path):
    torch.manual_seed(0)
    classifies = head.endswith("Classification")
    loader = getattr(transformers, f"AutoModelFor{head}")
    model = patch(
        loader.from_pretrained(name, dtype="float32", **NEW_HEAD if classifies else {}), [3, -2], stack=stack
    )
    model = get_peft_model(
        model, LoraConfig(target_modules="all-linear", modules_to_save=["classifier"] * classifies)
    )

    before = model.eval()(**inputs).loss
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=2e-4)
    for _ in range(3):
        model(**inputs).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert model.eval()(**inputs).loss < before

    model.save_pretrained(tmp_path / "adapter")
    assert len(read_adapter(tmp_path / "adapter")[1].base_revision) == 40
    expected = {"adapter": model(**inputs).logits}
    merged = model.merge_and_unload()
    merged.save_pretrained(tmp_path / "merged")
    expected["merged"] = merged(**inputs).logits
    torch.save((inputs, expected), tmp_path / "expected.pt")
    subprocess.run([sys.executable, "-c", RELOAD, tmp_path], check=True)
