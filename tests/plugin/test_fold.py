import copy

import pytest
import torch
from torch import nn

from brownne_hf import patch, status
from brownne_hf.plugin import fold_patch


def assert_refused_unchanged(model, inputs, message, **options):
    weights, records = copy.deepcopy(model.state_dict()), status(model)
    with pytest.raises(ValueError, match=message):
        fold_patch(model, inputs, **options)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert status(model) == records


def test_a_stock_model_with_the_folded_weights_computes_the_swap(family):
    model = patch(family.build(), [0, 2], stack=family.stack)
    if family.model_type == "mixtral":
        assert_refused_unchanged(model, family.inputs, "between two linear layers")
        return
    expected = family.run(model)
    stock = family.build()
    lost = (family.run(stock) - expected).abs().max()

    fold_patch(model, family.inputs)
    stock.load_state_dict(model.state_dict())

    assert status(model) == []
    assert (family.run(stock) - expected).abs().max() <= lost / 50


def test_only_the_gate_half_of_a_shared_matrix_is_rescaled(families):
    phi3 = families["phi3"]
    model = patch(phi3.build(), [1])
    gate, up = model.layers[1].mlp.gate_up_proj.weight.detach().clone().chunk(2)
    fold_patch(model, phi3.inputs, scale=64)
    assert torch.equal(model.layers[1].mlp.gate_up_proj.weight, torch.cat([64 * gate, up]))


def test_shared_layers_are_rescaled_once(families):
    albert = families["albert"]
    model = patch(albert.build(num_hidden_groups=1), "all")
    expected = albert.run(model)
    fold_patch(model, albert.inputs)
    torch.testing.assert_close(albert.run(model), expected, rtol=0, atol=0.01)


def test_a_kept_activation_is_just_unpatched(bert, ids):
    expected = bert(ids).logits
    fold_patch(patch(bert, [1], base="keep"), {"input_ids": ids})
    assert status(bert) == []
    assert torch.equal(bert(ids).logits, expected)


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        ([nn.GELU(), nn.LayerNorm(8)], "changes this model's outputs"),
        ([nn.LayerNorm(8), nn.GELU()], "between two linear layers"),
        ([nn.Tanh()], "no rescaling turns Tanh"),
    ],
)
def test_what_cannot_be_folded_is_refused(middle, message):
    model = patch(nn.Sequential(nn.Linear(4, 8), *middle, nn.Linear(8, 2)), [0])
    assert_refused_unchanged(model, torch.randn(5, 4), message)
    assert model.training


def test_an_unmerged_adapter_and_an_inexact_scale_are_refused(bert, lora, ids):
    assert_refused_unchanged(patch(bert, [1]), {"input_ids": ids}, "power of two", scale=100)
    assert_refused_unchanged(lora(bert), {"input_ids": ids}, "merge_and_unload")
