"""Every ordinary order of patching, wrapping, copying and saving."""

import copy
import gc
import json
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
from accelerate import Accelerator
from peft import LoraConfig, PromptTuningConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file
from transformers import BertForSequenceClassification, Trainer, TrainingArguments

from brownne_hf import from_pretrained, patch, status, unpatch
from brownne_hf.plugin import fold_patch, owners, read_adapter, record_on_save


def config_first(model, folder):
    if hasattr(model, "peft_config"):
        model.peft_config["default"].save_pretrained(folder)
        save_file(get_peft_model_state_dict(model), folder / "adapter_model.safetensors")
    else:
        model.config.save_pretrained(folder)
        Accelerator(cpu=True).save_model(model, folder)


def config_again(model, folder):
    model.save_pretrained(folder)
    getattr(model, "peft_config", {"default": model.config})["default"].save_pretrained(folder)


def through_accelerate(model, folder):
    accelerator = Accelerator(cpu=True)
    prepared = accelerator.prepare(model)
    accelerator.unwrap_model(prepared).save_pretrained(
        folder,
        is_main_process=True,
        save_function=accelerator.save,
        state_dict=accelerator.get_state_dict(prepared),
    )


WAYS = {
    "plain": lambda model, folder: model.save_pretrained(save_directory=str(folder)),
    "state_dict": lambda model, folder: model.save_pretrained(folder, state_dict=model.state_dict()),
    "parameters": lambda model, folder: model.save_pretrained(
        folder, state_dict={name: weight.detach() for name, weight in model.named_parameters()}
    ),
    "trainer": lambda model, folder: Trainer(model, TrainingArguments(folder, use_cpu=True)).save_model(),
    "accelerate": through_accelerate,
    "config_first": config_first,
    "config_again": config_again,
}
ORDERS = {
    "whole": lambda model, wrap: patch(model, [1]),
    "backbone": lambda model, wrap: patch(model.bert, [1]) and model,
    "encoder": lambda model, wrap: patch(model.bert.encoder, [1]) and model,
    "then_wrapped": lambda model, wrap: wrap(patch(model, [1])),
    "part_then_wrapped": lambda model, wrap: patch(model.bert.encoder, [1]) and wrap(model),
    "wrapper": lambda model, wrap: patch(wrap(model), [1]),
    "under_wrapper": lambda model, wrap: (wrap(model), patch(model, [1]))[0],
    "part_under_wrapper": lambda model, wrap: (wrap(model), patch(model.bert.encoder, [1]))[0],
    "merged": lambda model, wrap: patch(wrap(model), [1]).merge_and_unload(),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("order", ORDERS)
def test_a_model_comes_back_however_it_was_patched_and_saved(base, lora, out, assert_comes_back, order, way):
    model = ORDERS[order](base, lora)
    WAYS[way](model, out)
    assert assert_comes_back(model).config.id2label == {0: "no", 1: "maybe", 2: "yes"}


@pytest.mark.parametrize("way", ["plain", "config_first"])
@pytest.mark.parametrize("order", ["whole", "encoder", "then_wrapped"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_saves_its_own_patch(base, lora, out, assert_comes_back, duplicate, order, way):
    model = ORDERS[order](base, lora)
    twin = duplicate(model)
    patch(unpatch(model), [0])
    WAYS[way](twin, out)
    assert [entry.layer for entry in status(assert_comes_back(twin))] == [1]


@pytest.mark.parametrize("part", ["bert", "bert.encoder"])
def test_a_config_keeps_the_patch_of_a_part_whose_whole_was_never_met(bert, out, assert_comes_back, part):
    owners.known.clear()  # As in a process whose first patch this is.
    bert.config.architectures = ["BertForSequenceClassification"]
    patch(bert.get_submodule(part), [1])
    config_first(bert, out)
    assert_comes_back(bert)


def test_a_config_of_uncertain_owner_is_not_written_in_silence(base, lora, out):
    model = lora(base)
    owners.known.clear()
    patch(base.bert, [1])
    with pytest.raises(ValueError, match="cannot tell which model this LoraConfig"):
        model.peft_config["default"].save_pretrained(out)

    other = BertForSequenceClassification(base.config)
    with pytest.raises(ValueError, match="several models share it"):
        other.config.save_pretrained(out)


def test_a_prompt_config_written_alone_holds_the_patch(base, out):
    config = PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)
    model = get_peft_model(patch(base, [1]), config)
    config.save_pretrained(out)
    assert [entry.name for entry in read_adapter(out)[1].activations] == [status(model)[0].name]


def test_a_pissa_starting_point_gets_no_record(base, lora, tmp_path, out):
    model = lora(base, init_lora_weights="pissa")
    model.peft_config["default"].init_lora_weights = True
    model.save_pretrained(tmp_path / "start")
    patch(model, [1]).save_pretrained(out, path_initial_model_for_weight_conversion=str(tmp_path / "start"))
    assert read_adapter(tmp_path / "start")[1] is None
    assert len(read_adapter(out)[1].activations) == 1


def test_unrelated_configs_are_written_as_ever_and_no_model_is_kept_alive(families, out):
    model = patch(families["bert"].build(), [1])
    copy.deepcopy(model.config).save_pretrained(out)
    LoraConfig().save_pretrained(out)
    assert not any("brownne" in file.read_text() for file in out.iterdir())
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_recording_that_was_asked_for_outlives_the_patch(base, lora, ids, out):
    record_on_save(base)
    fold_patch(patch(base, [1]), {"input_ids": ids})
    unpatch(patch(lora(base), [2])).save_pretrained(out)
    assert read_adapter(out)[1].labels == ("no", "maybe", "yes")


def test_a_loaded_adapter_keeps_its_labels_unpatched_and_merges_into_stock_files(base, lora, tmp_path, out):
    lora(patch(base, [1])).save_pretrained(out)
    loaded = unpatch(from_pretrained(out))
    loaded.save_pretrained(out)
    loaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    assert read_adapter(out)[1].labels == ("no", "maybe", "yes")
    assert "brownne" not in (tmp_path / "merged" / "config.json").read_text()


LATE_IMPORT = """
import sys, torch, brownne_hf
mlp = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU(), torch.nn.Linear(8, 1))
brownne_hf.patch(mlp, [0])
assert not {"peft", "transformers"} & sys.modules.keys()
import peft
peft.get_peft_model(mlp, peft.LoraConfig(target_modules=["0"])).save_pretrained(sys.argv[1])
"""


def test_peft_may_be_imported_after_the_patch(out):
    subprocess.run([sys.executable, "-c", LATE_IMPORT, out], check=True)
    assert [entry.name for entry in read_adapter(out)[1].activations] == ["1"]


OPEN_PICKLE = """
import gzip, pickle, sys
model = pickle.loads(pickle.dumps(pickle.load(gzip.open(sys.argv[1]))))
model.peft_config["default"].save_pretrained(f"{sys.argv[2]}/alone")
model.save_pretrained(f"{sys.argv[2]}/adapter")
model.merge_and_unload().save_pretrained(f"{sys.argv[2]}/merged")
"""


def test_a_model_that_the_first_release_pickled_opens_and_saves_its_patch(tmp_path):
    """The pickle is a one-layer BERT: `patch(alpha=0.2)`, then LoRA, then a call of `state_dict`."""
    stored = Path(__file__).with_name("pickled-0.1.0.gz")
    subprocess.run([sys.executable, "-c", OPEN_PICKLE, stored, tmp_path], check=True)
    for name in ("alone", "adapter"):
        assert [(a.alpha, a.base) for a in read_adapter(tmp_path / name)[1].activations] == [(0.2, "relu")]
    assert [entry.alpha for entry in status(from_pretrained(tmp_path / "merged"))] == [0.2]
    assert "brownne_hf" in json.loads((tmp_path / "merged" / "config.json").read_text())["hidden_act"]
