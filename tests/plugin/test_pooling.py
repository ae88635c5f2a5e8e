import copy
import pickle

import pytest
import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from brownne_hf import from_pretrained, patch, unpatch
from brownne_hf.plugin import can_pool_by_mean, fold_patch, fold_pooling, pool_by_mean, pools_by_mean

RELATIVE = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 4}
SETTINGS = {
    "deberta-v2": RELATIVE,
    "roberta": {"layer_norm_eps": 1e-5},
    "modernbert": {"classifier_pooling": "cls"},
}
# Each stock head, from states whose first token is the one to read.
HEADS = {
    "bert": lambda model, states: model.classifier(model.bert.pooler(states)),
    "roberta": lambda model, states: model.classifier(states),
    "xlm-roberta": lambda model, states: model.classifier(states),
    "electra": lambda model, states: model.classifier(states),
    "distilbert": lambda model, states: model.classifier(model.pre_classifier(states[:, 0]).relu()),
    "deberta-v2": lambda model, states: model.classifier(model.pooler(states)),
    "modernbert": lambda model, states: model.classifier(model.head(states[:, 0])),
}
IDS = torch.tensor([[1, 5, 9, 7, 11, 2], [1, 8, 2, 0, 0, 0]])
BATCH = {"input_ids": IDS, "attention_mask": (IDS != 0).long()}


@pytest.fixture(params=HEADS)
def model(request, families, tmp_path):
    """Loaded from disk, with norms that have a gain and a bias."""
    built = families[request.param].build("ForSequenceClassification", **SETTINGS.get(request.param, {}))
    for module in built.modules():
        if isinstance(module, torch.nn.LayerNorm):
            for weight in module.parameters():
                weight.data += 0.3 * torch.randn_like(weight)
    built.save_pretrained(tmp_path / "base")
    return type(built).from_pretrained(tmp_path / "base")


def logits(model):
    return model(**BATCH).logits


def test_the_head_reads_the_mean_of_the_real_tokens(model):
    family, rows = model.config.model_type, [IDS[:1], IDS[1:, :3]]
    means = torch.stack([model.base_model(row)[0].mean(1) for row in rows])
    if family != "modernbert":
        means = torch.nn.functional.layer_norm(means, (16,), eps=1e-5 if family == "roberta" else 1e-12)
    expected = HEADS[family](model, means)

    assert can_pool_by_mean(model)
    assert not pools_by_mean(model)
    pool_by_mean(model)
    pool_by_mean(model)
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), unpatch(patch(model, [1]))):
        assert pools_by_mean(twin)
        torch.testing.assert_close(logits(twin), expected)
    torch.testing.assert_close(model(IDS, BATCH["attention_mask"], return_dict=False)[0], expected)
    torch.testing.assert_close(model(rows[1]).logits, expected[1:])


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_pooled_adapter_comes_back_and_stops_stock_loaders(model, lora, out, when):
    stock = copy.deepcopy(model)
    if when == "before":
        pool_by_mean(model)
    model = lora(model, target_modules="all-linear").eval()
    pool_by_mean(model) if when == "after" else unpatch(model)
    model.save_pretrained(out)
    assert torch.equal(logits(from_pretrained(out)), logits(model))
    for load in (
        AutoModelForSequenceClassification.from_pretrained,
        lambda f: PeftModel.from_pretrained(stock, f),
    ):
        with pytest.raises(KeyError, match="brownne_hf"):
            load(out)


def test_a_whole_pooled_model_comes_back_and_never_loads_unpooled(model, out):
    pool_by_mean(model)
    model.save_pretrained(out)
    assert torch.equal(logits(from_pretrained(out)), logits(model))
    assert not pools_by_mean(from_pretrained(out, model_class=AutoModel))
    if model.config.model_type == "modernbert":
        assert torch.equal(logits(type(model).from_pretrained(out)), logits(model))
    else:
        with pytest.raises(ValueError, match="brownne_hf"):
            type(model).from_pretrained(out)


def test_peft_takes_an_adapter_whose_base_pools_by_the_mean_itself(families, lora, tmp_path, out):
    families["modernbert"].build(classifier_pooling="mean").save_pretrained(tmp_path / "base")
    stock = AutoModelForSequenceClassification.from_pretrained(tmp_path / "base")
    model = lora(copy.deepcopy(stock), target_modules=["Wqkv"]).eval()
    pool_by_mean(model)
    model.save_pretrained(out)
    assert torch.equal(logits(PeftModel.from_pretrained(stock, out)), logits(model))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_leaves_the_gradients_alone(bert, reentrant):
    pool_by_mean(bert.train())
    twin = copy.deepcopy(bert)
    twin.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": reentrant})
    for model in (bert, twin):
        model(**BATCH, labels=torch.tensor([0, 1])).loss.backward()
    torch.testing.assert_close([w.grad for w in twin.parameters()], [w.grad for w in bert.parameters()])


def test_a_stock_model_computes_the_folded_pooling(model, lora, out):
    adapted = lora(model, target_modules="all-linear").eval()
    pool_by_mean(adapted)
    expected = logits(adapted)
    with pytest.raises(ValueError, match="merge_and_unload"):
        fold_pooling(adapted)
    model = adapted.merge_and_unload()
    fold_pooling(model)
    model.save_pretrained(out)

    assert "brownne" not in (out / "config.json").read_text()
    torch.testing.assert_close(logits(model), expected, rtol=0, atol=2e-4)
    for attention in ("eager", "sdpa")[: 1 + model._supports_sdpa]:
        stock = AutoModelForSequenceClassification.from_pretrained(out, attn_implementation=attention)
        torch.testing.assert_close(logits(stock), expected, rtol=0, atol=2e-4)


def test_the_folded_model_runs_in_fp16_despite_outliers(bert):
    bert.bert.encoder.layer[-1].output.LayerNorm.bias.data[0] = 100
    pool_by_mean(bert)
    expected = logits(bert)
    fold_pooling(bert)
    torch.testing.assert_close(logits(bert.half()).float(), expected, rtol=0, atol=0.01)


@pytest.mark.parametrize("order", [1, -1])
def test_the_two_folds_go_in_either_order(bert, out, order):
    pool_by_mean(patch(bert, [-1]))
    expected = logits(bert)
    for fold in (fold_pooling, lambda model: fold_patch(model, BATCH))[::order]:
        fold(bert)
    bert.save_pretrained(out)
    assert "brownne" not in (out / "config.json").read_text()
    torch.testing.assert_close(logits(type(bert).from_pretrained(out)), expected, rtol=0, atol=1e-3)


def test_models_that_no_stock_layer_could_pool_are_refused(families):
    sizes = {"vocab_size": 9, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    for model in (
        AutoModelForSequenceClassification.from_config(AutoConfig.for_model("mpnet", **sizes)),
        families["llama"].build("ForSequenceClassification"),
        families["bert"].build("ForSequenceClassification", is_decoder=True),
        families["bert"].build("ForTokenClassification"),
        torch.nn.Linear(1, 1),
    ):
        assert not can_pool_by_mean(model)
        assert not pools_by_mean(model)
        with pytest.raises(ValueError, match="cannot pool by the mean"):
            pool_by_mean(model)
