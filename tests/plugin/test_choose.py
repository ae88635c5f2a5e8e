import numpy as np
import pytest
import torch

from brownne_hf import patch, status


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([0, 2], {0: 0.5, 2: 0.5}),
        (1, {1: 0.5}),
        ([-1, 2], {2: 0.5}),
        ("all", {0: 0.5, 1: 0.5, 2: 0.5}),
        (range(2), {0: 0.5, 1: 0.5}),
        (np.array([1, -3]), {0: 0.5, 1: 0.5}),
        (torch.tensor(1), {1: 0.5}),
        ({0: 0.1, -1: 0.0}, {0: 0.1, 2: 0.0}),
    ],
)
def test_layers_can_be_given_in_many_ways(bert, layers, expected):
    assert {entry.layer: entry.alpha for entry in status(patch(bert, layers, alpha=0.5))} == expected


@pytest.mark.parametrize("name", ["t5", "bart", "whisper", "clip"])
def test_one_of_several_stacks_is_never_guessed(families, name):
    with pytest.raises(ValueError, match=r"several stacks.*\(3 layers\).*\(3 layers\).*stack="):
        patch(families[name].build(), [0])


def test_each_stack_is_patched_by_its_own_call(families):
    model = families["clip"].build()
    with pytest.raises(ValueError, match="exactly one"):
        patch(model, [0], stack="encoder")
    patch(patch(model, [0], stack="text"), [-1], stack="vision_model.encoder.layers")
    places = {(entry.stack, entry.layer) for entry in status(model)}
    assert places == {("text_model.encoder.layers", 0), ("vision_model.encoder.layers", 2)}


@pytest.mark.parametrize(
    ("modules", "expected"),
    [
        ("bert.pooler.activation", {None: 0.5}),
        ("pooler", {None: 0.5}),
        (["layer.[02].*_fn"], {0: 0.5, 2: 0.5}),
        ("intermediate_act_fn", {0: 0.5, 1: 0.5, 2: 0.5}),
        ({"layer.1": 0.1, "pooler": 0.2}, {1: 0.1, None: 0.2}),
    ],
)
def test_modules_are_chosen_by_name_or_pattern(bert, lora, modules, expected):
    model = patch(lora(bert), modules=modules, alpha=0.5)
    assert {entry.layer: entry.alpha for entry in status(model)} == expected
