"""The patch inside the training code that users already have."""

import copy
import json
import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from transformers import AutoModelForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

from brownne_hf import AlphaSchedule, BrownianReLU, from_pretrained, patch, sampling, status, unpatch

LABELS = torch.tensor([0, 1])


def gradients(model, ids, scale=1.0, repeats=1):
    model.zero_grad()
    for _ in range(repeats):
        torch.manual_seed(1)
        (model(ids, labels=LABELS).loss * scale).backward()
    return {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}


def watch_noise(model):
    """A list that gains, at each call of a patched activation, its output and its standardised noise."""
    draws = []

    def note(activation, inputs, output):
        x = inputs[0].detach().double()
        draws.append((output, (output.detach() - x.relu()) / (activation.alpha * x.abs().sqrt() + 1e-30)))

    for module in model.modules():
        if isinstance(module, BrownianReLU):
            module.register_forward_hook(note)
    return draws


@pytest.mark.parametrize("base", ["relu", "keep"])
@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_changes_no_gradient(families, lora, ids, base, reentrant):
    model = lora(
        patch(families["bert"].build("ForSequenceClassification"), [0, 2], alpha=0.1, base=base)
    ).train()
    expected = gradients(model, ids)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    actual = gradients(model, ids)
    torch.testing.assert_close(actual, expected)
    assert sum("lora_" in name and bool(gradient.any()) for name, gradient in actual.items()) == 3 * 2 * 2


def test_loss_scaling_and_accumulation_leave_the_relative_noise_alone(bert, ids):
    model = patch(bert, [1], alpha=0.1).train()
    expected = gradients(model, ids)
    scaled = {name: gradient / 1024 for name, gradient in gradients(model, ids, scale=1024.0).items()}
    torch.testing.assert_close(scaled, expected, rtol=0, atol=0)
    torch.testing.assert_close(gradients(model, ids, scale=0.25, repeats=4), expected)


@pytest.mark.parametrize("precision", ["autocast", torch.bfloat16, torch.float16])
def test_noise_keeps_its_law_and_the_dtype_in_half_precision(families, precision):
    model = patch(families["bert"].build(intermediate_size=2048), [1], alpha=1.0).train()
    draws = watch_noise(model)
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
        (model if precision == "autocast" else model.to(precision))(torch.randint(50, (4, 64)))[
            0
        ].sum().backward()
    ((output, z),) = draws
    assert output.dtype == (torch.bfloat16 if precision == "autocast" else precision)
    assert z.std() == pytest.approx(1, abs=0.01)
    # Of 524,288 normals, 33 are expected beyond 4. Those made from half-precision uniforms end near 3.
    assert 15 < (z.abs() > 4).sum() < 60
    assert model.embeddings.word_embeddings.weight.grad.isfinite().all()


def test_noise_differs_between_layers_and_steps_and_repeats_under_one_seed(bert, ids):
    draws = watch_noise(patch(bert, [0, 1], alpha=1.0).train())
    for _ in range(2):
        torch.manual_seed(0)
        bert(ids), bert(ids)
    z = torch.stack([z.ravel() for _, z in draws])
    assert torch.equal(z[:4], z[4:])
    assert (z[:4].corrcoef() - torch.eye(4)).abs().max() < 4 / z.shape[1] ** 0.5


def test_alpha_zero_on_the_kept_activation_trains_exactly_as_unpatched(families, ids):
    def train(model):
        torch.manual_seed(0)
        optimizer = torch.optim.AdamW(model.train().parameters(), lr=0.01)
        for _ in range(3):
            optimizer.zero_grad()
            model(ids, labels=LABELS).loss.backward()
            optimizer.step()
        return model.state_dict(), torch.get_rng_state()

    model = families["bert"].build("ForSequenceClassification", hidden_dropout_prob=0.2)
    patched = patch(copy.deepcopy(model), "all", alpha=0.0, base="keep")
    torch.testing.assert_close(train(patched), train(model), rtol=0, atol=0)


@pytest.mark.parametrize(("name", "base"), [("bert", "relu"), ("llama", "keep")])
def test_compiled_code_draws_fresh_noise_and_follows_alpha_in_one_graph(families, ids, name, base):
    torch.compiler.reset()
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "use_cache": False}
    model = patch(families[name].build(num_hidden_layers=1, **no_dropout), [0], alpha=0.5, base=base)
    quiet = model(ids)[0]
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model.train(), fullgraph=True, backend=counter)
    first, second = compiled(ids)[0], compiled(ids)[0]
    first.sum().backward()
    assert not torch.allclose(first, second)

    next(module for module in model.modules() if isinstance(module, BrownianReLU)).alpha = 0.0
    torch.testing.assert_close(compiled(ids)[0], quiet)
    assert counter.frame_count == 1


def test_patching_reaches_a_model_that_has_already_run_compiled(ids):
    mlp = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.GELU())
    compiled = torch.compile(mlp, fullgraph=True, backend="eager")
    compiled(ids.float())
    patch(compiled, [0])
    assert not torch.equal(compiled(ids.float()), compiled(ids.float()))


def test_generate_is_repeatable_unless_sampling(families, ids):
    def generate(model):
        return model.generate(ids, max_new_tokens=8, min_new_tokens=8)

    model = patch(families["llama"].build("ForCausalLM"), "all", alpha=1.0)
    assert torch.equal(generate(model), generate(families["llama"].build("ForCausalLM", hidden_act="relu")))
    with sampling(model):
        assert not torch.equal(generate(model), generate(model))


TWO_RANKS = """
import json, os, sys, torch, brownne_hf

rank = 0 if os.fork() else 1
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=rank, world_size=2)
report = {}
for when in ("before", "after"):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU(), torch.nn.Linear(8, 1))
    if when == "before":
        brownne_hf.patch(model, [0])
    ddp = torch.nn.parallel.DistributedDataParallel(model)
    if when == "after":
        brownne_hf.patch(ddp, [0])
    output = ddp(torch.ones(1, 4))
    output.backward()
    names = [entry.name for entry in brownne_hf.status(ddp)]
    report[when] = {"names": names, "output": output.item(), "gradient": model[0].weight.grad.tolist()}
with open(f"{sys.argv[1]}/{rank}.json", "w") as file:
    json.dump(report, file)
torch.distributed.destroy_process_group()
if rank == 0:
    os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the loopback interface")
def test_ranks_with_one_seed_draw_different_noise_and_share_gradients(tmp_path):
    subprocess.run([sys.executable, "-c", TWO_RANKS, tmp_path], check=True, timeout=120)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first["before"] == first["after"]
    assert first["after"]["names"] == ["1"]
    assert first["after"]["output"] != second["after"]["output"]
    assert first["after"]["gradient"] == second["after"]["gradient"]


@pytest.fixture
def trainer(ids, tmp_path):
    def make(model, *callbacks, **settings):
        rows = [{"input_ids": row, "labels": label} for row, label in zip(ids, LABELS, strict=True)] * 2
        arguments = TrainingArguments(
            tmp_path / "run",
            max_steps=4,
            save_steps=2,
            learning_rate=0.01,
            per_device_train_batch_size=2,
            use_cpu=True,
            disable_tqdm=True,
            **settings,
        )
        return Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, callbacks=list(callbacks))

    return make


@pytest.mark.parametrize("adapter", [False, True])
def test_trainer_checkpoints_come_back_patched_and_resume(bert, lora, trainer, ids, tmp_path, adapter):
    bert.save_pretrained(tmp_path / "base")

    def fresh():
        torch.manual_seed(0)
        model = patch(AutoModelForSequenceClassification.from_pretrained(tmp_path / "base"), [1], alpha=0.1)
        return lora(model) if adapter else model

    model = fresh()
    trainer(model, AlphaSchedule()).train()
    loaded = from_pretrained(tmp_path / "run" / "checkpoint-4")
    assert status(loaded) == status(fresh())
    assert torch.equal(loaded(ids).logits, model.eval()(ids).logits)

    middle = str(tmp_path / "run" / "checkpoint-2")
    for resumed in (fresh(), from_pretrained(middle)):
        trainer(resumed, AlphaSchedule()).train(resume_from_checkpoint=middle)
        assert torch.equal(resumed.eval()(ids).logits, model(ids).logits)

    for wrong in (unpatch(fresh()), patch(fresh(), [1], base="keep")):
        with pytest.raises(ValueError, match=r"trained with the ReLU at bert\.encoder\.layer\.1"):
            trainer(wrong).train(resume_from_checkpoint=True)


def test_trainer_evaluates_without_noise_and_trains_on_with_it(bert, trainer):
    draws = watch_noise(patch(bert, [1]))
    trainer(bert, eval_strategy="steps", eval_steps=2, load_best_model_at_end=True).train()
    assert [bool(z.any()) for _, z in draws] == [True, True, False] * 2


@pytest.mark.parametrize(
    ("shape", "factors"),
    [
        ("linear", [1, 0.75, 0.5, 0.25]),
        ("cosine", [1, 0.5 + 2**0.5 / 4, 0.5, 0.5 - 2**0.5 / 4]),
        ("ramp", [0, 0.25, 0.5, 0.75]),
        (lambda progress: 2.0 * (progress < 0.5), [2, 2, 0, 0]),
    ],
)
def test_the_schedule_scales_each_layers_alpha(bert, trainer, shape, factors):
    seen = []

    class Watch(TrainerCallback):
        def on_pre_optimizer_step(self, *args, **kwargs):
            seen.extend(entry.alpha for entry in status(bert))

    trainer(patch(bert, {0: 0.1, 2: 0.4}), AlphaSchedule(shape), Watch(), save_strategy="no").train()
    assert seen == pytest.approx([alpha * factor for factor in factors for alpha in (0.1, 0.4)])
    assert [entry.alpha for entry in status(bert)] == [0.1, 0.4]


def test_the_schedule_refuses_an_unknown_shape_and_an_unpatched_model(bert, trainer):
    with pytest.raises(ValueError, match="'cosine'"):
        AlphaSchedule("step")
    with pytest.raises(ValueError, match=r"brownne_hf\.patch"):
        trainer(bert, AlphaSchedule()).train()
