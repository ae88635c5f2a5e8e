import copy
import json
import warnings

import pytest
import torch
from peft import AutoPeftModel, LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from transformers import AutoModel, AutoModelForSequenceClassification, BertForSequenceClassification

from brownne_hf import from_pretrained, patch, status, unpatch
from brownne_hf.plugin import read_adapter, record_on_save


def test_every_family_comes_back_patched_and_stops_stock_loaders(family, out):
    model = patch(family.build(), [1], alpha=0.2, n=3, v=2.0, stack=family.stack)
    model.save_pretrained(out)
    loaded = from_pretrained(out)
    assert status(loaded) == status(model)
    torch.testing.assert_close(family.run(loaded), family.run(model))
    assert "brownne" not in loaded.config.to_json_string()
    if status(model)[0].original != "ReLU":
        for loader in (AutoModel, type(model)):
            with pytest.raises(ValueError, match=r"brownne_hf\.from_pretrained"):
                loader.from_pretrained(out, dtype=torch.float32)


def test_a_part_is_saved_patched_when_the_whole_was_given(base, out, assert_comes_back):
    patch(base, [1]).bert.save_pretrained(out, max_shard_size="10KB")
    assert_comes_back(base.bert)


def test_a_merged_model_comes_back(base, lora, out, assert_comes_back):
    merged = patch(lora(base), [0, 2]).merge_and_unload()
    merged.save_pretrained(out)
    assert_comes_back(merged)


def test_a_prompt_tuned_model_comes_back(base, out, assert_comes_back):
    model = get_peft_model(patch(base, [1]), PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2))
    model.save_pretrained(out)
    assert_comes_back(model)


def test_an_adapter_added_by_transformers_comes_back(families, tmp_path, out, assert_comes_back):
    families["llama"].build().save_pretrained(tmp_path / "base")
    model = patch(AutoModel.from_pretrained(tmp_path / "base"), [1])
    model.add_adapter(LoraConfig(r=2, init_lora_weights=False))
    model.save_pretrained(out)
    assert_comes_back(model)


def test_each_of_several_adapters_holds_the_patch(base, lora, out):
    model = lora(patch(base, [1]))
    model.add_adapter("second", LoraConfig(task_type="SEQ_CLS"))
    model.save_pretrained(out)
    assert status(from_pretrained(out, subfolder="second")) == status(from_pretrained(out)) == status(model)


def test_an_adapter_on_a_patched_base_has_its_own_patch(base, lora, tmp_path, out, assert_comes_back):
    patch(base, [0]).save_pretrained(tmp_path / "patched")
    model = lora(patch(unpatch(from_pretrained(tmp_path / "patched")), [2]))
    model.save_pretrained(out)
    assert_comes_back(model)


def test_stock_loaders_refuse_a_swapped_adapter(base, lora, out):
    lora(patch(base, [1])).save_pretrained(out)
    for load in (
        lambda: PeftModel.from_pretrained(base, out),
        lambda: AutoPeftModel.from_pretrained(out),
        lambda: AutoModelForSequenceClassification.from_pretrained(out),
    ):
        with pytest.raises((KeyError, OSError), match=r"brownne_hf\.from_pretrained"):
            load()


def test_stock_loaders_just_work_where_evaluation_is_unchanged(base, lora, tmp_path, out, ids):
    patch(base, [1], base="keep").save_pretrained(tmp_path / "full")
    stock = AutoModelForSequenceClassification.from_pretrained(tmp_path / "full")
    assert torch.equal(stock(ids).logits, base(ids).logits)

    model = lora(base).eval()
    model.save_pretrained(out)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert torch.equal(PeftModel.from_pretrained(stock, out)(ids).logits, model(ids).logits)


def test_models_that_share_configs_do_not_share_a_patch(bert, tmp_path):
    other = BertForSequenceClassification(bert.config)
    config = LoraConfig(task_type="SEQ_CLS")
    patch(bert, [1]).save_pretrained(tmp_path / "patched")
    other.save_pretrained(tmp_path / "other")
    patched = get_peft_model(bert, config)
    patched.save_pretrained(tmp_path / "patched_adapter")
    patched.state_dict()
    get_peft_model(other, config).save_pretrained(tmp_path / "other_adapter")
    for path in tmp_path.glob("*/*config.json"):
        assert ("brownne" in path.read_text()) == path.parent.name.startswith("patched")


def test_an_unpatched_model_overwrites_the_record_with_stock_files(bert, tmp_path, out):
    bert.save_pretrained(tmp_path / "stock")
    patch(bert, [1]).save_pretrained(out)
    unpatch(bert).save_pretrained(out)
    assert {f.name: f.read_bytes() for f in out.iterdir()} == {
        f.name: f.read_bytes() for f in (tmp_path / "stock").iterdir()
    }


@pytest.mark.parametrize(("name", "new"), [("deberta-v2", "pooler"), ("distilbert", "pre_classifier")])
def test_a_baseline_adapter_brings_back_its_head_and_labels(families, lora, tmp_path, out, ids, name, new):
    families[name].build().save_pretrained(tmp_path / "base")
    settings = {"id2label": {0: "score"}, "problem_type": "regression"}
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "base", **settings)
    model = lora(model, target_modules=["query_proj", "q_lin"], modules_to_save=[new]).eval()
    record_on_save(model)
    model.save_pretrained(out)

    torch.manual_seed(123)
    loaded = from_pretrained(out)
    assert torch.equal(loaded(ids).logits, model(ids).logits)
    assert (loaded.config.id2label, loaded.config.problem_type, status(loaded)) == (
        {0: "score"},
        "regression",
        [],
    )


def test_a_decoder_keeps_its_added_pad_token(families, lora, tmp_path, out, ids):
    families["llama"].build(pad_token_id=None).save_pretrained(tmp_path / "base")
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "base")
    model.resize_token_embeddings(51, mean_resizing=False)
    model.config.pad_token_id = 50
    model = patch(lora(model), [1]).eval()
    model.save_pretrained(out, save_embedding_layers=True)

    padded = torch.cat([ids, torch.full((2, 2), 50)], dim=1)
    one_by_one = torch.cat([model(row[None]).logits for row in ids])
    torch.testing.assert_close(from_pretrained(out)(padded, attention_mask=padded != 50).logits, one_by_one)


def test_a_base_with_a_head_of_another_size_is_accepted(bert, lora, tmp_path, out, assert_comes_back):
    bert.save_pretrained(tmp_path / "base")
    model = type(bert).from_pretrained(tmp_path / "base", num_labels=5, ignore_mismatched_sizes=True)
    model = patch(lora(model), [1])
    model.save_pretrained(out)
    assert_comes_back(model)


def test_keywords_reach_transformers_and_peft(base, lora, out):
    lora(patch(base, [1])).save_pretrained(out)
    loaded = from_pretrained(out, dtype=torch.bfloat16, is_trainable=True)
    assert loaded.get_input_embeddings().weight.dtype == torch.bfloat16
    assert all(weight.requires_grad for name, weight in loaded.named_parameters() if "lora_" in name)


def test_another_head_keeps_the_patch(base, out, ids):
    patch(base, [1]).save_pretrained(out)
    assert torch.equal(from_pretrained(out, model_class=AutoModel)(ids)[0], base.bert(ids)[0])


def test_an_adapter_without_a_named_base_asks_for_it(bert, lora, out, ids):
    fresh = copy.deepcopy(bert)
    model = lora(patch(bert, [1])).eval()
    model.save_pretrained(out)
    with pytest.raises(ValueError, match="base_model="):
        from_pretrained(out)
    assert torch.equal(from_pretrained(out, base_model=fresh)(ids).logits, model(ids).logits)


def test_stock_folders_load_unpatched(base, lora, tmp_path, out, ids):
    model = lora(base).eval()
    model.save_pretrained(out)
    assert torch.equal(from_pretrained(out, num_labels=3)(ids).logits, model(ids).logits)
    assert status(from_pretrained(tmp_path / "base")) == []
    assert read_adapter(out)[1] is None


def test_read_adapter_gives_the_real_config_and_the_record(base, lora, out):
    lora(patch(base, [1], alpha=0.2), r=3).save_pretrained(out)
    config, record = read_adapter(out)
    assert (type(config), config.peft_type, config.r, config.auto_mapping) == (LoraConfig, "LORA", 3, None)
    assert (record.model_class, record.labels) == ("BertForSequenceClassification", ("no", "maybe", "yes"))
    assert [activation.alpha for activation in record.activations] == [0.2]


NAME = "bert.encoder.layer.1.intermediate.intermediate_act_fn"
FORMAT_1 = {
    "format_version": 1,
    "activations": [{"name": NAME, "alpha": 0.2, "n": 3, "v": 1.0, "base": "relu"}],
    "model_class": "BertForSequenceClassification",
    "labels": None,
    "problem_type": None,
    "pad_token_id": None,
    "vocab_size": None,
    "base_revision": None,
    "masked": {"transformers_weights": None, "hidden_act": "gelu"},
}
FORMAT_2 = FORMAT_1 | {"format_version": 2, "base_path": None, "pooling": None}


def test_the_stored_format_is_stable(bert, out):
    patch(bert, [1], alpha=0.2, n=3).save_pretrained(out)
    assert json.loads((out / "config.json").read_text())["brownne_hf"] == FORMAT_2


def test_format_1_still_loads(bert, out, assert_comes_back):
    patch(bert, [1], alpha=0.2, n=3).save_pretrained(out)
    path = out / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"brownne_hf": FORMAT_1}))
    assert_comes_back(bert)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3, "novelty": 1}, "format 3.*Upgrade"),
        ({"pooling": "max"}, "damaged"),
        ({"activations": [{"name": "x"}]}, "damaged"),
        ({"activations": [FORMAT_1["activations"][0] | {"base": "gelu"}]}, "damaged"),
        ({"activations": [FORMAT_1["activations"][0] | {"name": "gone"}]}, "patched at gone"),
        ({"masked": {"trust_remote_code": True}}, "damaged"),
    ],
)
def test_a_newer_or_damaged_record_is_refused(bert, out, change, message):
    patch(bert, [1]).save_pretrained(out)
    path = out / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"brownne_hf": FORMAT_1 | change}))
    with pytest.raises(ValueError, match=message):
        from_pretrained(out)


def test_nothing_is_unpickled(base, lora, out):
    lora(patch(base, [1])).save_pretrained(out, safe_serialization=False)
    with pytest.raises(ValueError, match="safetensors"):
        from_pretrained(out)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"neither config\.json nor adapter_config\.json"):
        from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="missing is neither a folder"):
        from_pretrained(tmp_path / "missing")


def test_an_adapter_whose_base_has_moved_is_saved_with_the_new_one(
    base, lora, tmp_path, out, assert_comes_back
):
    model = lora(patch(base, [1]))
    model.save_pretrained(out)
    moved = (tmp_path / "base").rename(tmp_path / "moved")
    from_pretrained(out, base_model=moved).save_pretrained(out)
    assert_comes_back(model)
