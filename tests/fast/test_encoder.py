"""The fast path against transformers' own forward pass."""

import pytest
import torch
from torch.nn import functional as F

import brownne_hf
from brownne_hf.fast import FastClassifier, cpu, obstacle, packing, portable
from tests.fast.models import FAMILIES, batch, build, distance, logits_and_gradients, set_dropout


@pytest.fixture(params=["cpu", "portable"])
def operations(request, monkeypatch):
    """The CPU kernels, or what a GPU runs, on a GPU's shapes."""
    if request.param == "cpu":
        return cpu
    sizes = packing._sizes
    monkeypatch.setattr(packing, "_sizes", lambda *counts: sizes(*counts[:3], torch.device("cuda")))
    return portable


def assert_matches_stock(fast, model, inputs):
    results = [logits_and_gradients(forward, model, inputs) for forward in (fast, model)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("lengths", [[1, 70, 2, 17, 16], [9], [64] * 8], ids=["uneven", "one row", "full"])
def test_logits_and_every_gradient_match_the_stock_path(family, lengths, operations):
    model = brownne_hf.patch(build(family), layers=[1], alpha=0.0)
    assert_matches_stock(
        FastClassifier(model, torch.float32, operations=operations), model, batch(lengths, family)
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_mean_pooling_gives_the_head_the_normalised_mean_of_real_tokens(family, operations):
    model, inputs = build(family, config={"classifier_pooling": "mean"}), batch([5, 40, 1], family)
    fast = FastClassifier(model, torch.float32, pooling="mean", operations=operations)

    def pool(module, arguments, states):
        rows = zip(states, inputs["attention_mask"].sum(1), strict=True)
        mean = torch.stack([row[:length].mean(0) for row, length in rows])
        return F.layer_norm(mean, (32,), eps=getattr(model.config, "layer_norm_eps", 1e-12))[:, None]

    if family != "modernbert":
        last_norm = model.base_model.get_submodule(f"{fast.family.layers}.2.{fast.family.norm}")
        last_norm.register_forward_hook(pool)
    assert_matches_stock(fast, model, inputs)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_errs_about_as_much_as_on_the_stock_path(family, dtype, operations):
    if dtype == torch.float16 and operations is cpu:
        operations = None
    model, inputs = build(family), batch([30, 5, 41, 12] * 3, family)
    exact = logits_and_gradients(model, model, inputs)
    fast = logits_and_gradients(FastClassifier(model, dtype, operations=operations), model, inputs)
    stock = logits_and_gradients(model.to(dtype), model, inputs)
    assert distance(fast, exact) < 2 * distance(stock, exact)


@pytest.mark.parametrize(
    "choices",
    [
        dict(config={"num_attention_heads": 1, "hidden_size": 40}, targets=["query", "value"]),
        dict(config={"hidden_act": "gelu_new"}, rank_pattern={"key": 3}, use_rslora=True),
        dict(targets=["word_embeddings"]),
        dict(lora_dropout=1e-9),
    ],
)
def test_other_head_sizes_activations_and_adapters_match(choices):
    model = build(**choices)
    assert_matches_stock(FastClassifier(model, torch.float32), model, batch([33, 4]))


def test_a_row_does_not_depend_on_its_padding_or_its_neighbours():
    fast, inputs = FastClassifier(build().eval(), torch.float32), batch([7, 60, 3])
    alone = {name: tensor[:1, :7] for name, tensor in inputs.items()}
    torch.testing.assert_close(fast(**inputs)[:1], fast(**alone))


@pytest.mark.parametrize("noise", ["brownian", "dropout", "lora"])
def test_noise_is_as_strong_as_on_the_stock_path_however_much_padding_there_is(noise, operations):
    model = build(dropout=0.2 * (noise == "dropout"), lora_dropout=0.2 * (noise == "lora"))
    brownne_hf.patch(model, layers=[0, 2], alpha=0.2 * (noise == "brownian"))
    pair = batch([6, 40])
    rows = torch.tensor([0] * 1500 + [1])
    alone = {name: tensor[rows[:-1], :6] for name, tensor in pair.items()}
    with torch.no_grad():
        expected = model(**alone).logits
        drawn = FastClassifier(model, torch.float32, operations=operations)(
            **{name: tensor[rows] for name, tensor in pair.items()}
        )[:-1]
    torch.testing.assert_close(drawn.std(0), expected.std(0), rtol=0.1, atol=0)
    assert ((drawn.mean(0) - expected.mean(0)).abs() < 0.15 * expected.std(0)).all()


def test_gradient_with_dropout_is_the_slope_of_the_same_draw():
    model, inputs = build(dropout=0.2, lora_dropout=0.2), batch([19, 4, 33])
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


def test_threads_change_neither_dropout_nor_gradients():
    model, inputs, before = build(dropout=0.1), batch([70, 3, 41] * 6), torch.get_num_threads()
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        torch.manual_seed(3)
        results.append(logits_and_gradients(FastClassifier(model, torch.float32), model, inputs))
    torch.set_num_threads(before)
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


def test_checkpointing_changes_no_gradient_with_noise_and_dropout_on(operations):
    model, inputs = brownne_hf.patch(build(dropout=0.1), layers=[1], alpha=0.1), batch([19, 4])
    results = []
    for checkpointing in (False, True):
        torch.manual_seed(3)
        fast = FastClassifier(model, torch.float32, checkpointing=checkpointing, operations=operations)
        results.append(logits_and_gradients(fast, model, inputs))
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_the_portable_noise_has_both_laws():
    x = torch.full((200_000,), -4.0, requires_grad=True)
    y = portable.add_noise(x, F.silu, torch.tensor(0.1), 3.0)
    (slope,), (clean,) = (torch.autograd.grad(out.sum(), x) for out in (y, F.silu(x)))
    noises = torch.stack([(y - F.silu(x)) / 0.2, (slope - clean) / 0.3]).detach()
    torch.testing.assert_close(noises @ noises.T / len(x), torch.eye(2), atol=0.015, rtol=0)


def test_changes_to_the_model_between_calls_take_effect(operations):
    model, inputs = build(dropout=0.3), batch([19, 4])
    fast = FastClassifier(model, torch.float32, operations=operations)
    fast(**inputs)
    brownne_hf.patch(set_dropout(model, 0.0), layers=[0], alpha=0.0)
    for weight in model.parameters():
        weight.data *= 1 + weight.requires_grad
    assert_matches_stock(fast, model, inputs)
    brownne_hf.patch(model.eval(), layers=[0], alpha=0.1)
    assert torch.equal(fast(**inputs), fast(**inputs))
    with brownne_hf.sampling(model):
        assert not torch.equal(fast(**inputs), fast(**inputs))
    assert_matches_stock(fast, brownne_hf.unpatch(model), inputs)


def test_a_hook_on_the_head_sees_the_real_rows_once(operations):
    model, seen = build().eval(), []
    model.classifier.register_forward_hook(lambda module, inputs, output: seen.append(len(inputs[0])))
    FastClassifier(model, torch.float32, operations=operations)(**batch([3, 9, 4]))
    assert seen == [3]


def test_rows_padded_on_the_left_are_refused():
    with pytest.raises(ValueError, match="on the right"):
        FastClassifier(build(), torch.float32)(**{name: x.flip(1) for name, x in batch([3, 9]).items()})


def test_what_the_fast_path_does_not_cover_is_named():
    assert obstacle(brownne_hf.patch(build(lora_dropout=0.1), layers=[1])) is None
    assert "covers Bert" in obstacle(build("albert"))
    assert "covers Bert" in obstacle(build(config={"is_decoder": True}))
    assert "plain LoRA" in obstacle(build(use_dora=True))
    assert "frozen" in obstacle(build(bias="all"))
    with pytest.raises(ValueError, match="plain LoRA"):
        FastClassifier(build(use_dora=True), torch.float32)


@pytest.mark.parametrize("name", ["", "roberta.embeddings", "roberta.encoder.layer.1.output.dense"])
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook", "full_backward_hook"])
def test_a_hook_that_would_be_skipped_is_an_obstacle(name, kind):
    model = build()
    getattr(model.get_submodule(name), f"register_{kind}")(lambda *_: None)
    assert "skip a hook" in obstacle(model)


def test_one_seed_draws_the_dropout_and_noise_that_version_0_1_0_drew():
    """Stopped runs resume to the same weights only so. The numbers are that release's own output."""
    model = brownne_hf.patch(build(dropout=0.1), layers=[1, 2], alpha=0.1, base="keep")
    torch.manual_seed(3)
    logits, *gradients = logits_and_gradients(FastClassifier(model, torch.float32), model, batch([19, 5]))
    assert logits[0].tolist() == pytest.approx([-0.331985, 0.835889, 0.759101], abs=1e-4)
    assert torch.cat([gradient.flatten() for gradient in gradients]).norm() == pytest.approx(
        12.1317, abs=1e-3
    )
