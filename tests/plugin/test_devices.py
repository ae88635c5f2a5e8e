"""Stand-ins for a GPU, and for the Hub kernels that transformers puts on one."""

import types

import torch
from torch import nn

from brownne_hf import patch, status
from brownne_hf.plugin import fold_patch


class OffTheCpuGELU(nn.Module):
    def forward(self, x):
        if x.is_cpu:
            raise NotImplementedError("This activation has no CPU kernel.")
        return nn.functional.gelu(x)


def test_an_activation_is_probed_on_its_models_device():
    model = nn.Sequential(nn.Linear(4, 8), OffTheCpuGELU(), nn.Linear(8, 2)).to("meta")
    assert len(status(patch(model, [0]))) == 1


def test_a_hidden_activation_is_taken_off_its_hub_kernel(bert, ids, monkeypatch):
    expected = bert(ids).logits
    for layer in bert.bert.encoder.layer[:2]:
        activation = layer.intermediate.intermediate_act_fn
        # As the kernels package marks a class, and replaces a forward.
        monkeypatch.setattr(type(activation), "kernel_layer_name", "GeLU", raising=False)
        activation.forward = types.MethodType(OffTheCpuGELU.forward, activation)

    assert torch.equal(patch(bert, [0, 1], base="keep")(ids).logits, expected)
    swapped = patch(bert, [0])(ids).logits
    fold_patch(bert, {"input_ids": ids})
    torch.testing.assert_close(bert(ids).logits, swapped, rtol=0, atol=0.01)
