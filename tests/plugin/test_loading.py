"""Loading drops no weight or name, and a stock loader gets an adapter right or names this package."""

import copy
import json
import shutil

import huggingface_hub.constants
import pytest
import torch
import transformers
from peft import AutoPeftModelForSequenceClassification, LoraConfig, PeftModel
from transformers import AutoModel, AutoModelForSequenceClassification, BertTokenizer, pipeline

from brownne_hf import from_pretrained, patch
from brownne_hf.plugin import base_of, read_adapter, record_on_save

TOKENIZER = BertTokenizer(vocab={word: i for i, word in enumerate(["[PAD]", "[CLS]", "[SEP]", "[UNK]"])})
STOCK_LOADERS = (
    AutoModelForSequenceClassification.from_pretrained,
    AutoPeftModelForSequenceClassification.from_pretrained,
    transformers.BertForSequenceClassification.from_pretrained,
    lambda folder: (
        pipeline("text-classification", model=str(folder), tokenizer=TOKENIZER, device="cpu").model
    ),
)


@pytest.mark.parametrize(
    "change",
    [
        {"id2label": {0: "no", 1: "yes"}},
        {"num_labels": 3, "ignore_mismatched_sizes": True},
        {"problem_type": "multi_label_classification"},
        {"pad_token_id": 3},
    ],
)
def test_stock_loaders_refuse_an_adapter_whose_base_they_would_build_wrongly(
    bert, lora, tmp_path, out, ids, assert_comes_back, change
):
    bert.save_pretrained(tmp_path / "base")
    right = type(bert).from_pretrained(tmp_path / "base", **change)
    model = patch(lora(copy.deepcopy(right)), [1], base="keep").eval()
    model.save_pretrained(out)
    for load in STOCK_LOADERS:
        with pytest.raises((OSError, ValueError), match=r"brownne_hf\.from_pretrained"):
            load(out)
    assert read_adapter(out)[0].base_model_name_or_path == str(tmp_path / "base")
    assert_comes_back(model)

    by_hand = PeftModel.from_pretrained(right, out)
    assert torch.equal(by_hand(ids).logits, model(ids).logits)
    by_hand.save_pretrained(out)
    assert_comes_back(model)
    patch(by_hand, [2]).save_pretrained(out)
    assert_comes_back(by_hand)


def test_stock_loaders_take_an_adapter_that_they_get_right(bert, lora, tmp_path, out, ids):
    bert.save_pretrained(tmp_path / "base")
    model = patch(lora(type(bert).from_pretrained(tmp_path / "base")), [1], base="keep").eval()
    torch.nn.init.normal_(model.classifier.weight)
    expected = model(ids, labels=torch.tensor([0, 1])).logits  # This sets the problem type.
    model.save_pretrained(out)
    for load in STOCK_LOADERS:
        if transformers.__version__.startswith("5.17."):  # It would drop the trained head.
            with pytest.raises(OSError, match="brownne_hf"):
                load(out)
        else:
            torch.testing.assert_close(load(out)(ids).logits, expected)


@pytest.mark.parametrize("model_class", [AutoModel, transformers.AutoModelForMaskedLM])
def test_an_adapter_is_refused_under_a_class_that_would_drop_its_weights(base, lora, out, model_class):
    lora(patch(base, [1])).save_pretrained(out)
    with pytest.raises(ValueError, match=r"does not fit this BertModel|would be random"):
        from_pretrained(out, model_class=model_class)


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("ForSequenceClassification", {"task_type": "SEQ_CLS"}),
        ("ForSequenceClassification", {"task_type": "SEQ_CLS", "modules_to_save": ["classifier"]}),
        ("ForTokenClassification", {"task_type": "TOKEN_CLS"}),
        ("ForQuestionAnswering", {"task_type": "QUESTION_ANS"}),
    ],
)
def test_an_adapter_added_by_transformers_comes_back_for_any_task(
    families, tmp_path, out, assert_comes_back, head, settings
):
    built = families["roberta"].build(head)
    built.save_pretrained(tmp_path / "base")
    model = patch(type(built).from_pretrained(tmp_path / "base"), [1])
    model.add_adapter(LoraConfig(init_lora_weights=False, **settings))
    for weight in model.parameters():
        weight.data += 0.1 * weight.requires_grad
    model.save_pretrained(out)
    assert_comes_back(model).save_pretrained(out)
    assert_comes_back(model)


def test_a_new_weight_that_was_never_saved_is_not_made_up(families, lora, tmp_path, out, ids):
    families["deberta-v2"].build().save_pretrained(tmp_path / "base")
    base = AutoModelForSequenceClassification.from_pretrained(tmp_path / "base")
    model = lora(patch(copy.deepcopy(base), [1])).eval()
    model.save_pretrained(out)
    with pytest.raises(ValueError, match=r"pooler\.dense\.weight, so it would be random.*modules_to_save"):
        from_pretrained(out)
    assert torch.equal(from_pretrained(out, base_model=base)(ids).logits, model(ids).logits)


def test_a_whole_model_neither_drops_weights_nor_makes_them_up(bert, out):
    weights = patch(bert, [1]).state_dict()
    bert.save_pretrained(out, state_dict=weights | {"extra.weight": torch.ones(1)})
    with pytest.raises(ValueError, match=r"extra\.weight would be dropped.*model_class="):
        from_pretrained(out)
    del weights["classifier.bias"]
    bert.save_pretrained(out, state_dict=weights)
    with pytest.raises(ValueError, match=r"classifier\.bias would be random"):
        from_pretrained(out)
    assert type(from_pretrained(out, model_class=type(bert))) is type(bert)


def test_a_base_that_is_handed_over_gets_the_labels(base, lora, tmp_path, out):
    lora(patch(base, [1])).save_pretrained(out)
    unnamed = type(base).from_pretrained(tmp_path / "base", num_labels=3)
    assert from_pretrained(out, base_model=unnamed).config.label2id == {"no": 0, "maybe": 1, "yes": 2}


@pytest.mark.parametrize("when", ["before", "after"])
def test_robertas_positions_come_back_with_another_pad_id(
    families, lora, tmp_path, out, assert_comes_back, when
):
    families["roberta"].build().save_pretrained(tmp_path / "base")
    load = AutoModelForSequenceClassification.from_pretrained
    model = load(tmp_path / "base", **({"pad_token_id": 3} if when == "before" else {}))
    model.config.pad_token_id = 3
    model = lora(patch(model, [1]))
    model.save_pretrained(out)
    assert_comes_back(model)
    with pytest.raises(ValueError, match="Load the base with pad_token_id="):
        from_pretrained(out, base_model=load(tmp_path / "base", pad_token_id=4))


def test_an_adapter_and_its_base_move_together_or_apart(base, lora, tmp_path, ids):
    model = lora(base).eval()
    record_on_save(model, base_path="../../base")
    patch(model, [1], base="keep").save_pretrained(tmp_path / "aside")
    assert json.dumps(str(tmp_path))[1:-1] not in (tmp_path / "aside" / "adapter_config.json").read_text()

    run = tmp_path / "project" / "runs" / "one"
    shutil.move(tmp_path / "aside", run)
    with pytest.raises(ValueError, match=r"not at .*project.base\. Pass its new place as base_model="):
        from_pretrained(run)
    assert torch.equal(from_pretrained(run, base_model=tmp_path / "base")(ids).logits, model(ids).logits)

    moved = shutil.move(tmp_path / "base", tmp_path / "project" / "base")
    config, record = read_adapter(run)
    assert (record.base_path, base_of(run, config, record)) == ("../../base", str(moved.resolve()))
    from_pretrained(run).save_pretrained(tmp_path / "elsewhere")
    for folder in (run, tmp_path / "elsewhere"):
        assert torch.equal(from_pretrained(folder)(ids).logits, model(ids).logits)
    with pytest.raises(OSError, match="brownne_hf"):
        AutoModelForSequenceClassification.from_pretrained(run)


@pytest.mark.parametrize("path", ["/base", "C:/base", ""])
def test_a_base_path_must_be_relative(bert, path):
    with pytest.raises(ValueError, match="relative to the adapter's folder"):
        record_on_save(bert, base_path=path)


@pytest.mark.parametrize("read", [from_pretrained, read_adapter])
def test_offline_with_nothing_cached_says_so(tmp_path, monkeypatch, read):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ValueError, match=r"someone/model is no folder here.*not cached and could not be"):
        read("someone/model", cache_dir=tmp_path, local_files_only=True)


def test_remote_code_is_refused_without_a_prompt(base, lora, tmp_path, out, monkeypatch):
    lora(base).save_pretrained(out)
    code = {"AutoConfig": "own.Config", "AutoModelForSequenceClassification": "own.Model"}
    (tmp_path / "base" / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": code}))
    prompts = []
    monkeypatch.setattr("builtins.input", lambda prompt: prompts.append(prompt) or "n")
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        from_pretrained(out)
    assert prompts == []
