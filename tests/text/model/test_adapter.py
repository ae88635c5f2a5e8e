"""Starting from another run's adapter, or from a checkpoint that has a head."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from brownne_hf.errors import UserError
from brownne_hf.text.data.examples import Data, Examples, Schema
from brownne_hf.text.hardware import choose_hardware
from brownne_hf.text.objectives import Regression, SingleLabel
from brownne_hf.text.recipe import Recipe
from brownne_hf.text.train import prepare
from glue_tasks.cli import parse

OUTPUT = "base_model.model.classifier.out_proj.weight"


@pytest.fixture
def start(flags):
    """The model before its first step."""

    def start(labels, column="label", **changes):
        settings = parse("train", flags(use_cpu=True, **changes))
        schema = Schema(("text",), column, SingleLabel(labels) if labels else Regression((column,)))
        data = Data(schema, Examples((["good", "bad"],), np.array([0, 1])), {}, {}, ())
        job = prepare(settings, data, Recipe(), choose_hardware(settings))
        job.trainee.reset(job.plan)
        return job.trainee.network

    return start


def stored(built):
    from peft import get_peft_model_state_dict

    return get_peft_model_state_dict(built.model, save_embedding_layers=False)


def test_matching_labels_are_aligned_by_name(trained, start):
    folder = trained().folder
    old = load_file(folder / "adapter_model.safetensors")
    new = stored(start(("Liked", "Disliked"), init_adapter=folder, model_name_or_path=None))
    flipped = {key: weight.flip(0) for key, weight in old.items() if "out_proj" in key}
    torch.testing.assert_close(new, old | flipped)


@pytest.mark.parametrize("labels", [("spam", "ham"), ("a", "b", "c"), None])
def test_other_labels_get_a_new_output_layer_and_keep_the_rest(trained, start, labels):
    folder = trained().folder
    old = load_file(folder / "adapter_model.safetensors")
    built = start(labels, init_adapter=folder)
    new, fresh = stored(built), stored(start(labels))
    torch.testing.assert_close(new, old | {key: fresh[key] for key in old if "out_proj" in key})
    assert built.model.config.problem_type == ("single_label_classification" if labels else "regression")
    assert list(built.model.config.id2label.values()) == list(labels or ["label"])


def test_a_regression_on_the_same_column_starts_where_the_last_ended(trained):
    scores = dict(label_column_name="year", do_regression=True)
    first = trained(**scores).folder
    second = trained(**scores, init_adapter=first, learning_rate=1e-12, max_train_steps=1).folder
    torch.testing.assert_close(
        *(load_file(folder / "adapter_model.safetensors") for folder in (first, second))
    )


def test_an_adapter_that_names_no_labels_gets_a_new_output_layer(trained, start):
    folder = trained().folder
    config = json.loads((folder / "adapter_config.json").read_text())
    stock = {"auto_mapping": None, "peft_type": "LORA", "base_model_name_or_path": "elsewhere"}
    (folder / "adapter_config.json").write_text(json.dumps(config | stock))
    (folder / "results.json").unlink()
    labels = ("disliked", "liked")
    torch.testing.assert_close(
        stored(start(labels, init_adapter=folder))[OUTPUT], stored(start(labels))[OUTPUT]
    )


def test_a_checkpoints_head_is_aligned_by_name_or_replaced(start, tiny_model, tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(tiny_model(), id2label={0: "yes", 1: "no"})
    torch.nn.init.constant_(model.classifier.out_proj.weight[0], 5.0)
    model.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny_model()).save_pretrained(tmp_path)
    aligned, replaced = (
        stored(start(names, model_name_or_path=tmp_path)) for names in (("no", "yes"), ("a", "b"))
    )
    torch.testing.assert_close(aligned[OUTPUT], model.classifier.out_proj.weight.flip(0))
    assert replaced[OUTPUT].abs().max() < 1


def test_an_adapter_that_does_not_fit_is_refused(trained, start):
    folder = trained().folder
    with pytest.raises(UserError, match="is not the model that"):
        start(("a", "b"), family="bert", init_adapter=folder)
    bare = shutil.copytree(folder, "bare", ignore=shutil.ignore_patterns("results.json"))
    with pytest.raises(UserError, match="does not fit"):
        start(("a", "b"), family="bert", init_adapter=bare)
    with pytest.raises(UserError, match="`lora_r=4` differs from 8"):
        start(("a", "b"), init_adapter=folder, lora_r=4)
    with pytest.raises(UserError, match="Pass it as `init_adapter`"):
        start(("a", "b"), model_name_or_path=folder)
    with pytest.raises(UserError, match="this work starts from"):
        trained(init_adapter=folder, output_dir=folder, overwrite_output_dir=True)
    assert Path(folder, "results.json").exists()
