"""Stand-ins for the machines that the tests do not run on."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import brownne_hf
from brownne_hf.core.speedup import NUMBA
from brownne_hf.fast import FastClassifier, attention_kernels, checkpoint_contexts, cpu, weights
from brownne_hf.fast.packing import Packing
from tests.core.dispatch import Operations
from tests.fast.models import FAMILIES, batch, build, distance, logits_and_gradients


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_a_step_needs_only_kernels_that_gpus_have_and_reads_no_value_back(family, pooling):
    """The meta device holds no values, so anything that would wait for a GPU raises there."""
    model = brownne_hf.patch(build(family, dropout=0.1, lora_dropout=0.1), layers=[1], base="keep")
    fast = FastClassifier(brownne_hf.patch(model, layers=[2]), torch.float16, "meta", pooling=pooling)
    with Operations() as operations:
        logits_and_gradients(fast, model, batch([19, 4], family))
    assert operations.missing_on("CUDA") == operations.missing_on("MPS") == set()


def test_frozen_matrices_reach_the_device_once_and_narrowed():
    model, sent = build(config={"intermediate_size": 56}), []

    class Transfers(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            result = operation(*arguments, **keywords or {})
            if operation is torch.ops.aten._to_copy.default and arguments[0].is_cpu and result.is_meta:
                sent.append((tuple(result.shape), arguments[0].dtype))
            return result

    with Transfers():
        FastClassifier(model, torch.float16, "meta")
    assert [dtype for shape, dtype in sent if shape == (56, 32)] == [torch.float16] * 3
    assert model.roberta.encoder.layer[0].intermediate.dense.weight.is_cpu
    assert all(w.is_meta and w.dtype == torch.float32 for w in model.parameters() if w.requires_grad)


def test_a_gpu_meets_few_shapes_and_little_filler():
    lengths = np.random.default_rng(0).lognormal(4, 0.5, (500, 16)).astype(int).clip(8, 128)
    packings = [Packing.of(rows, torch.device("meta")) for rows in lengths]
    assert len({(one.tokens, one.rows, one.longest) for one in packings}) <= 6
    assert sum(one.tokens for one in packings) < 1.2 * lengths.sum()


@pytest.mark.parametrize("mended", [False, True])
def test_recomputation_replays_the_generator_of_a_mac(monkeypatch, mended):
    generator = torch.Generator().manual_seed(0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mended)
    monkeypatch.setattr(torch.mps, "get_rng_state", generator.get_state)
    monkeypatch.setattr(torch.mps, "set_rng_state", generator.set_state)
    x = torch.ones(9, requires_grad=True)
    y = checkpoint(
        lambda x: x * torch.rand(9, generator=generator),
        x,
        use_reentrant=False,
        context_fn=checkpoint_contexts,
    )
    torch.rand(1, generator=generator)
    before = generator.get_state()
    y.sum().backward()
    assert torch.equal(x.grad, y) == torch.equal(generator.get_state(), before) == mended


def broken(*_):
    raise AttributeError("moved in this release")


@pytest.mark.parametrize(
    ("owner", "name", "stand_in"),
    [
        (torch.ops.mkldnn, "_reorder_linear_weight", broken),
        (torch.ops.mkldnn, "_linear_pointwise", None),
        (weights.Packed, "product", lambda self, x: x),
        (attention_kernels, "attend", broken),
        (attention_kernels, "attend_backward", broken),
    ],
)
def test_a_speed_up_that_fails_costs_one_notice_and_changes_no_result(
    monkeypatch, caplog, owner, name, stand_in
):
    if owner is not attention_kernels and weights._best_on_cpu(torch.float32) is weights.Dense:
        pytest.skip("needs oneDNN")
    model, inputs = brownne_hf.patch(build(dropout=0.2), layers=[1], alpha=0.1), batch([19, 4, 33])

    def step():
        torch.manual_seed(0)
        return logits_and_gradients(FastClassifier(model, torch.float32), model, inputs)

    expected = step()
    cpu.rehearse.cache_clear()
    for speed_up in (NUMBA, weights.ONEDNN):
        monkeypatch.setattr(speed_up, "failed", False)
    monkeypatch.setattr(owner, name, stand_in)
    assert max(distance(step(), expected) for _ in range(2)) < 1e-3
    assert caplog.text.count("Using plain torch") == 1


def test_training_needs_no_numba():
    program = """
import sys
sys.modules["numba"] = None
import torch, brownne_hf
from brownne_hf.fast import FastClassifier
from tests.fast.models import batch, build
model = brownne_hf.patch(build(dropout=0.1), layers=[1])
FastClassifier(model, torch.float32)(**batch([5, 9])).sum().backward()
brownne_hf.brownian_relu(torch.ones(3))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stderr.count("in place of the numba kernels") == 1
