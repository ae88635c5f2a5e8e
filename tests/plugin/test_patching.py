import copy
import math
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn
from transformers import BertForSequenceClassification

from brownne_hf import BrownianReLU, patch, sampling, status, unpatch

DUPLICATES = [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]


def is_noisy(model, *inputs):
    return not torch.equal(model(*inputs)[0], model(*inputs)[0])


def snapshot(model):
    """Every module, with its attributes' names and its hooks."""
    hooks = ("_forward_hooks", "_forward_pre_hooks", "_state_dict_pre_hooks")
    return [
        (name, module, module.training, set(vars(module)), [dict(getattr(module, kind)) for kind in hooks])
        for name, module in model.named_modules()
    ]


def test_a_model_patched_in_eval_mode_is_quiet_until_train(bert, ids):
    patch(bert, [1])
    assert not is_noisy(bert, ids)
    assert is_noisy(bert.train(), ids)
    assert not is_noisy(bert.eval(), ids)


def test_a_model_patched_in_training_mode_is_noisy_at_once(bert, ids):
    assert is_noisy(patch(bert.train(), [1]), ids)


def test_sampling_turns_on_the_noise_and_nothing_else(families, ids):
    model = patch(families["bert"].build(hidden_dropout_prob=0.5), [2])
    quiet = model(ids, output_hidden_states=True).hidden_states
    with pytest.raises(KeyError), sampling(model):
        with sampling(model):
            pass
        noisy = model(ids, output_hidden_states=True).hidden_states
        raise KeyError
    assert [torch.equal(a, b) for a, b in zip(quiet, noisy, strict=True)] == [True, True, True, False]
    assert not is_noisy(model, ids)


def test_sampling_an_unpatched_model_is_an_error(bert):
    with pytest.raises(ValueError, match="no Brownian activation"), sampling(bert):
        pass


def test_status_gives_settings_and_deviations(bert):
    (entry,) = status(patch(bert, [-2], alpha=0.2, n=3, v=-2.0, base="keep"))
    assert entry.name == "bert.encoder.layer.1.intermediate.intermediate_act_fn"
    assert (entry.layer, entry.alpha, entry.n, entry.v, entry.base) == (1, 0.2, 3, -2.0, "keep")
    assert (entry.original, entry.forward_std) == ("GELUActivation", 0.2)
    assert entry.backward_std == pytest.approx(0.2 * math.sqrt(2**4 * 2 * (1 - math.log(2))))


def test_patching_again_replaces_and_never_stacks(bert, ids):
    expected = bert(ids).logits
    patch(patch(bert, [1], alpha=1.0), [1], alpha=0.0, base="keep")
    assert [entry.alpha for entry in status(bert)] == [0.0]
    assert torch.equal(bert.train()(ids).logits, expected)


def test_patching_a_brownian_relu_of_the_users_own_does_not_stack():
    mlp = nn.Sequential(nn.Linear(2, 8), BrownianReLU(1.0))
    assert not is_noisy(patch(mlp, [0], alpha=0.0, base="keep"), torch.ones(1, 2))


def test_unpatch_is_exact(family):
    model = family.build()
    before, keys, expected = snapshot(model), list(model.state_dict()), family.run(model)
    patch(model, [0, 1], stack=family.stack)
    assert list(model.state_dict()) == keys
    unpatch(patch(model.train(), [1], base="keep", stack=family.stack).eval())
    assert snapshot(model) == before
    assert torch.equal(family.run(model), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layers": [1, 3]}, r"layers=\[1, 3\]: BertForSequenceClassification has 3 layers, numbered 0 to 2"),
        ({"layers": [-4]}, "has 3 layers"),
        ({"layers": []}, "chooses nothing"),
        ({"layers": [1.0]}, "no layer number"),
        ({"layers": [True]}, "no layer number"),
        ({"layers": "last"}, "no layer number"),
        ({"layers": {2: 0.1, -1: 0.2}}, "two alphas"),
        ({"layers": {1: 0.1, 2: -0.1}}, "alpha=-0.1"),
        ({"layers": [1], "alpha": math.nan}, "alpha=nan"),
        ({"layers": [1], "alpha": math.inf}, "alpha=inf"),
        ({"layers": [1], "n": 1.5}, "n=1.5"),
        ({"layers": [1], "base": "gelu"}, "base='gelu'"),
        ({"layers": [1], "stack": "decoder"}, "stack='decoder'.*bert.encoder.layer"),
        ({"modules": ["pooler", "mlp"]}, "'mlp' matches no activation.*intermediate_act_fn"),
        ({"modules": [1]}, "no module name"),
        ({"modules": "pooler", "layers": [1]}, "either"),
        ({}, "either"),
    ],
)
def test_a_failed_call_says_why_and_changes_nothing(bert, arguments, message):
    before = snapshot(patch(bert, [0]))
    with pytest.raises(ValueError, match=message):
        patch(bert, **arguments)
    assert snapshot(bert) == before


def test_more_than_four_swaps_need_an_explicit_base(families):
    model = patch(families["bert"].build(num_hidden_layers=6), range(4))
    with pytest.raises(ValueError, match=r'5 layers.*base="keep"'):
        patch(model, [5])
    assert len(status(patch(model, "all", base="relu"))) == 6
    assert {entry.alpha for entry in status(patch(model, "all", alpha=0.1))} == {0.1}


def test_relu_models_and_shared_layers_count_their_swaps_rightly(families):
    assert len(status(patch(families["opt"].build(num_hidden_layers=6), "all"))) == 6
    with pytest.raises(ValueError, match="6 layers"):
        patch(families["albert"].build(num_hidden_layers=6, num_hidden_groups=1), "all")


def test_an_activation_with_weights_keeps_its_keys_and_trains():
    mlp = nn.Sequential(nn.Linear(2, 8), nn.PReLU(), nn.Linear(8, 1))
    keys = list(mlp.state_dict())
    with pytest.raises(ValueError, match='base="keep"'):
        patch(mlp, [0])
    model = copy.deepcopy(patch(mlp, [0], base="keep")).double()
    model(torch.randn(9, 2).double()).sum().backward()
    assert list(model.state_dict()) == keys
    assert model[1].weight.grad != 0


def test_another_model_of_the_same_class_and_config_is_untouched(bert, ids):
    other = BertForSequenceClassification(bert.config).train()
    config = bert.config.to_dict()
    patch(bert, "all")
    assert bert.config.to_dict() == config
    assert not is_noisy(other, ids)


@pytest.mark.parametrize("wrapper", ["lora", "copied layer", "compile"])
def test_patching_before_or_after_wrapping_is_the_same(bert, lora, ids, wrapper):
    wrap = {
        "lora": lambda model: lora(model, target_modules="all-linear"),
        "copied layer": lambda model: lora(model, modules_to_save=["intermediate"]),
        "compile": lambda model: torch.compile(model, backend="eager"),
    }[wrapper]
    results = []
    for steps in ((wrap, lambda model: patch(model, [1])), (lambda model: patch(model, [1]), wrap)):
        torch.manual_seed(0)
        model = steps[1](steps[0](copy.deepcopy(bert))).train()
        results.append((status(model), model(ids).logits))
        assert is_noisy(model, ids)
        assert not is_noisy(unpatch(model), ids)
    assert results[0][0] == results[1][0]
    assert torch.equal(results[0][1], results[1][1])


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_copies_are_patched_and_independent(bert, ids, duplicate):
    twin = duplicate(patch(bert.train(), [1]))
    assert status(twin) == status(bert)
    assert is_noisy(twin, ids)
    assert not is_noisy(unpatch(twin), ids)
    assert not any(module._forward_hooks or module._state_dict_pre_hooks for module in twin.modules())
    assert is_noisy(bert, ids)


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_an_activation_that_was_a_function_survives_copying(duplicate):
    layer = nn.TransformerDecoderLayer(8, 2, 16, dropout=0.0, activation="gelu")
    twin = duplicate(patch(layer, [0]))
    x = torch.randn(3, 2, 8)
    assert is_noisy(twin, x, x)
    assert unpatch(twin).activation is nn.functional.gelu


def test_import_and_patch_load_no_heavy_library():
    code = (
        "import sys, torch, brownne_hf\n"
        "brownne_hf.patch(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.GELU()), [0])\n"
        "heavy = {'transformers', 'peft', 'datasets', 'evaluate', 'matplotlib', 'numba', 'torch._dynamo'}\n"
        "print(sorted(heavy & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_an_activation_that_is_not_elementwise_is_refused(families):
    class Gated(nn.Module):
        def forward(self, x):
            gate, up = x.chunk(2, dim=-1)
            return gate.relu() * up

    model = families["llama"].build()
    model.layers[0].mlp.act_fn = Gated()
    with pytest.raises(ValueError, match="Gated does not map one tensor"):
        patch(model, [0])
