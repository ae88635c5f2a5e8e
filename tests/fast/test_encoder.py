"""The fast path against transformers' own forward pass."""

import peft
import pytest
import torch
import transformers

import brownne_hf
from brownne_hf.fast import FastClassifier, cpu, obstacle, portable

FAMILIES = ["roberta", "bert", "xlm-roberta", "distilbert", "electra"]
OPERATIONS = pytest.mark.parametrize("operations", [cpu, portable], ids=["cpu", "portable"])


@pytest.fixture
def build(config_of):
    def build(family="roberta", dropout=0.0, targets="all-linear", config=None, **lora):
        torch.manual_seed(0)
        config = config_of(family, initializer_range=0.15, num_labels=3, **config or {})
        model = transformers.AutoModelForSequenceClassification.from_config(config)
        settings = peft.LoraConfig(task_type="SEQ_CLS", target_modules=targets, lora_alpha=16, **lora)
        model = peft.get_peft_model(model, settings).get_base_model().train()
        for name, weight in model.named_parameters():
            if "lora_B" in name or "bias" in name or "norm" in name.lower():
                weight.data += 0.1 * torch.randn_like(weight)
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = dropout
        return model

    return build


def batch(lengths, family="roberta"):
    generator = torch.Generator().manual_seed(1)
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    # Id 1 is the pad token. A text can spell it out, and RoBERTa then gives it no position.
    inputs = {"input_ids": torch.randint(20, mask.shape, generator=generator).where(mask > 0, 1)}
    if family != "distilbert":
        inputs["token_type_ids"] = torch.randint(2, mask.shape, generator=generator) * mask
    return inputs | {"attention_mask": mask}


def logits_and_gradients(forward, model, inputs):
    logits = forward(**inputs)
    logits = getattr(logits, "logits", logits).float()
    loss = torch.nn.functional.cross_entropy(logits, torch.arange(len(logits)) % 3)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return [logits, *torch.autograd.grad(loss, weights)]


def distance(tensors, others):
    flat, other = (torch.cat([tensor.flatten() for tensor in group]) for group in (tensors, others))
    return (flat - other).norm() / other.norm()


@OPERATIONS
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("lengths", [[1, 70, 2, 17, 16], [9]], ids=["uneven", "one row"])
def test_logits_and_every_gradient_match_the_stock_path(build, family, lengths, operations):
    model = brownne_hf.patch(build(family), layers=[1], alpha=0.0)
    inputs = batch(lengths, family)
    fast = FastClassifier(model, torch.float32, operations=operations)
    torch.testing.assert_close(
        logits_and_gradients(fast, model, inputs),
        logits_and_gradients(model, model, inputs),
        atol=1e-4,
        rtol=1e-4,
    )


@OPERATIONS
@pytest.mark.parametrize("family", FAMILIES)
def test_bf16_differs_by_no_more_than_stock_bf16_does(build, family, operations):
    model, inputs = build(family), batch([30, 5, 41, 12] * 3, family)
    exact = logits_and_gradients(model, model, inputs)
    fast = logits_and_gradients(FastClassifier(model, torch.bfloat16, operations=operations), model, inputs)
    stock = logits_and_gradients(model.bfloat16(), model, inputs)
    assert distance(fast, exact) < 1.5 * distance(stock, exact)


@pytest.mark.parametrize(
    "config", [{"num_attention_heads": 1, "hidden_size": 40}, {"hidden_act": "gelu_new"}]
)
def test_other_head_sizes_activations_and_targets_match(build, config):
    model, inputs = build(config=config, targets=["query", "value"]), batch([33, 4])
    fast = FastClassifier(model, torch.float32)
    assert (
        distance(logits_and_gradients(fast, model, inputs), logits_and_gradients(model, model, inputs)) < 1e-4
    )


def test_a_row_does_not_depend_on_its_padding_or_its_neighbours(build):
    fast, inputs = FastClassifier(build().eval(), torch.float32), batch([7, 60, 3])
    alone = {name: tensor[:1, :7] for name, tensor in inputs.items()}
    torch.testing.assert_close(fast(**inputs)[:1], fast(**alone))


@pytest.mark.parametrize("noise", ["brownian", "dropout"])
def test_noise_is_as_strong_as_on_the_stock_path_however_much_padding_there_is(build, noise):
    model = build(dropout=0.2 * (noise == "dropout"))
    brownne_hf.patch(model, layers=[0, 2], alpha=0.2 * (noise == "brownian"))
    pair = batch([6, 40])
    rows = torch.tensor([0] * 1500 + [1])
    alone = {name: tensor[rows[:-1], :6] for name, tensor in pair.items()}
    with torch.no_grad():
        expected = model(**alone).logits
        drawn = FastClassifier(model, torch.float32)(**{name: tensor[rows] for name, tensor in pair.items()})[
            :-1
        ]
    torch.testing.assert_close(drawn.std(0), expected.std(0), rtol=0.1, atol=0)
    assert ((drawn.mean(0) - expected.mean(0)).abs() < 0.15 * expected.std(0)).all()


def test_gradient_with_dropout_is_the_slope_of_the_same_draw(build):
    model, inputs = build(dropout=0.2), batch([19, 4, 33])
    fast = FastClassifier(model, torch.float32)
    weights = [weight for name, weight in model.named_parameters() if "lora_" in name]

    def loss():
        torch.manual_seed(5)
        return fast(**inputs).square().sum()

    gradients = torch.autograd.grad(loss(), weights)
    norm = torch.cat([gradient.flatten() for gradient in gradients]).norm()
    values = []
    for step in (1e-3, -2e-3):
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.data += step * gradient / norm
        values.append(loss().item())
    assert (values[0] - values[1]) / 2e-3 == pytest.approx(norm.item(), rel=2e-3)


def test_threads_change_neither_dropout_nor_gradients(build):
    model, inputs, before = build(dropout=0.1), batch([70, 3, 41] * 6), torch.get_num_threads()
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        torch.manual_seed(3)
        results.append(logits_and_gradients(FastClassifier(model, torch.float32), model, inputs))
    torch.set_num_threads(before)
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


def test_checkpointing_changes_no_gradient_with_noise_and_dropout_on(build):
    model, inputs = brownne_hf.patch(build(dropout=0.1), layers=[1], alpha=0.1), batch([19, 4])
    results = []
    for checkpointing in (False, True):
        torch.manual_seed(3)
        fast = FastClassifier(model, torch.float32, checkpointing=checkpointing)
        results.append(logits_and_gradients(fast, model, inputs))
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_what_the_fast_path_does_not_cover_is_named(build):
    assert obstacle(build(), torch.bfloat16) is None
    assert "bf16 or fp32" in obstacle(build(), torch.float16)
    assert "covers BERT" in obstacle(build("modernbert"), torch.float32)
    assert "covers BERT" in obstacle(build(config={"is_decoder": True}), torch.float32)
    assert "plain LoRA" in obstacle(build(lora_dropout=0.1), torch.float32)
    assert "plain LoRA" in obstacle(build(use_dora=True), torch.float32)
    assert "frozen" in obstacle(build(bias="all"), torch.float32)
