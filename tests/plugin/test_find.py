import pytest
import torch
from torch import nn

from brownne_hf import BrownianReLU, patch, sampling, status
from brownne_hf.plugin import count_layers


def patched_names(model):
    return [name for name, module in model.named_modules() if isinstance(module, BrownianReLU)]


def test_only_the_chosen_layers_activation_becomes_noisy(family):
    model = family.build()
    before = family.run(model)
    patch(model, [1], alpha=0.5, base="keep", stack=family.stack)

    assert patched_names(model) == [family.activation]
    assert count_layers(model, family.stack) == 3
    assert torch.equal(family.run(model), before)
    with sampling(model):
        assert not torch.allclose(family.run(model), before)


def test_swap_computes_what_the_stock_relu_model_does(families):
    llama = families["llama"]
    assert torch.equal(llama.run(patch(llama.build(), "all")), llama.run(llama.build(hidden_act="relu")))


def test_poolers_and_heads_are_left_alone(families):
    model = patch(families["bert"].build("ForPreTraining"), "all")
    assert patched_names(model) == [
        f"bert.encoder.layer.{k}.intermediate.intermediate_act_fn" for k in range(3)
    ]


def test_layers_that_share_an_activation_object_are_patched_apart(bert):
    shared = nn.GELU()
    for layer in bert.bert.encoder.layer:
        layer.intermediate.intermediate_act_fn = shared
    patch(bert, [1])
    kept = [layer.intermediate.intermediate_act_fn is shared for layer in bert.bert.encoder.layer]
    assert kept == [True, False, True]


def test_layers_that_share_weights_are_patched_together_or_refused(families):
    albert = families["albert"].build(num_hidden_layers=6, num_hidden_groups=2)
    assert count_layers(albert) == 6
    for layers in ([1], {0: 0.1, 1: 0.1, 2: 0.2}):
        with pytest.raises(ValueError, match=r"shares its weights.*\[0, 1, 2\]"):
            patch(albert, layers)
    patch(albert, [3, 4, 5])
    assert patched_names(albert) == ["encoder.albert_layer_groups.1.albert_layers.0.activation"]


def test_a_layer_listed_twice_cannot_be_patched_once(bert):
    bert.bert.encoder.layer[2] = bert.bert.encoder.layer[0]
    with pytest.raises(ValueError, match=r"\[0, 2\]"):
        patch(bert, [0])
    with pytest.raises(ValueError, match="are one module"):
        patch(bert, modules="layer.0")


def test_a_plain_mlp_numbers_its_hidden_activations():
    relu = nn.ReLU()
    block = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Dropout())
    mlp = nn.Sequential(nn.Linear(3, 4), relu, block, nn.Linear(4, 4), relu, nn.Linear(4, 1), nn.Sigmoid())
    assert count_layers(mlp) == 3
    assert [(entry.layer, entry.name) for entry in status(patch(mlp, [1, -1]))] == [(1, "2.1"), (2, "4")]
    assert mlp[1] is relu


def test_a_list_of_normalised_blocks_is_numbered_like_a_plain_mlp():
    blocks = [nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU()) for _ in range(3)]
    assert patched_names(patch(nn.Sequential(*blocks), [1])) == ["1.2"]


def test_torchs_own_transformer_has_two_stacks():
    model = nn.Transformer(8, 2, 2, 3, 16, batch_first=True)
    assert (count_layers(model, "encoder"), count_layers(model, "decoder")) == (2, 3)
    assert patched_names(patch(model, [-1], stack="decoder")) == ["decoder.layers.2.activation"]


def test_a_backbone_is_found_inside_a_users_own_module(families):
    model = nn.ModuleDict(
        {"body": families["gpt2"].build(), "head": nn.Sequential(nn.Linear(16, 4), nn.ReLU())}
    )
    assert patched_names(patch(model, [-1])) == ["body.h.2.mlp.act"]


def test_a_block_whose_activation_is_written_into_its_code_is_refused(families):
    model = families["llama"].build()
    del model.layers[1].mlp.act_fn
    with pytest.raises(ValueError, match=r"LlamaMLP \(layers.1.mlp\) has no activation module"):
        patch(model, "all")


def test_a_model_with_nothing_to_patch_is_refused():
    with pytest.raises(ValueError, match="Linear has no layers"):
        patch(nn.Linear(2, 2), [0])
