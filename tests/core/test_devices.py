"""The noise on other machines: on a GPU where there is one, and otherwise through stand-ins."""

import sys

import numba
import pytest
import torch
from scipy import stats
from torch._inductor import decomposition, lowering
from torch.fx.experimental.proxy_tensor import make_fx

from brownne_hf import BrownianReLU, brownian_relu
from brownne_hf.core import activation, jit, kernels, noise
from brownne_hf.core.speedup import COMPILER, NUMBA, SpeedUp
from tests.core.dispatch import Operations, has_kernel

KEY, ONE = torch.tensor(2**61 + 12345), torch.tensor(1.0)


def both_passes(x):
    torch.manual_seed(0)
    y = brownian_relu(x.requires_grad_(), alpha=0.1)
    return y, *torch.autograd.grad(y.sum(), x)


def broken(*_, **__):
    raise RuntimeError("Failed to find C compiler.\nMany more lines.")


def test_the_reference_is_the_normal_quantile_of_its_bits():
    bits = noise.random_bits(KEY, torch.arange(500_000)).numpy()
    exact = stats.norm.isf(((bits >> 1) + 0.5) / 2**32) * (1 - 2 * (bits & 1))
    assert abs(noise.standard_normal(KEY, torch.empty(500_000)).numpy() - exact).max() < 2e-4


@pytest.mark.parametrize("base", [None, torch.nn.GELU()])
def test_every_operation_has_a_kernel_on_cuda_and_mps(base):
    x = torch.empty(5, 3, device="meta", requires_grad=True)
    with Operations() as operations:
        BrownianReLU(base=base)(x).sum().backward()
    assert operations.missing_on("CUDA") == operations.missing_on("MPS") == set()
    assert not has_kernel("mkldnn_linear", "MPS")


def test_the_compiler_can_fuse_every_operation():
    def formulas(x, key, alpha):
        return noise.forward(x, None, key, alpha), noise.backward(x, x, key, alpha, 2.0)

    graph = make_fx(formulas, decomposition.select_decomp_table())(torch.ones(4).half(), KEY, ONE).graph
    operations = {node.target for node in graph.nodes if node.op == "call_function"}
    assert operations <= set(lowering.lowerings) - lowering.fallbacks


def test_keys_come_from_the_cpu_for_any_device_but_cuda():
    torch.manual_seed(0)
    assert noise.draw_keys(2, "meta").is_meta
    after = torch.get_rng_state()
    torch.manual_seed(0)
    assert noise.draw_keys(2).min() > 2**32
    assert torch.equal(torch.get_rng_state(), after)


@pytest.mark.parametrize("failing", ["compiler", "forward", "backward"])
def test_a_failing_compiler_or_kernel_costs_one_notice_and_changes_no_result(monkeypatch, caplog, failing):
    x = torch.randn(1000)
    expected = both_passes(x)
    for speed_up in (NUMBA, COMPILER):
        monkeypatch.setattr(speed_up, "failed", False)
    if failing == "compiler":
        monkeypatch.setattr(activation, "_suits_kernel", lambda x: False)
        monkeypatch.setattr(activation, "_suits_compiler", lambda x: True)
        monkeypatch.setattr(activation, "_fused", lambda formula: broken)
    else:
        monkeypatch.setattr(kernels, failing, broken)
    for _ in range(2):
        torch.testing.assert_close(both_passes(x), expected, atol=1e-3, rtol=0)
    (notice,) = caplog.messages
    assert notice.endswith("(RuntimeError: Failed to find C compiler.).")


def test_a_callers_error_or_a_full_device_does_not_switch_a_speed_up_off():
    def full():
        raise torch.OutOfMemoryError

    speed_up = SpeedUp("this")
    for fast, plain in ((broken, broken), (full, list)):
        with pytest.raises(RuntimeError):
            speed_up.attempt(fast, plain)
    assert not speed_up.failed


@pytest.mark.parametrize(("asked", "used"), [("default", "workqueue"), ("tbb", "tbb")])
def test_on_a_mac_numba_starts_no_second_openmp(monkeypatch, asked, used):
    layers = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(numba.config, "THREADING_LAYER", asked)
    monkeypatch.setattr(numba, "set_num_threads", lambda _: layers.append(numba.config.THREADING_LAYER))
    monkeypatch.setattr(jit, "_SETTING", type(jit._SETTING)())
    jit._use_threads(torch.get_num_threads())
    assert layers == [used]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_compiles_the_noise_of_the_cpu(monkeypatch):
    monkeypatch.setattr(noise, "draw_keys", lambda count, device: torch.stack([KEY, KEY // 3]).to(device))
    for shape in ((70, 300), (5, 9, 11)):
        x = torch.randn(shape)
        results = both_passes(x.cuda()), both_passes(x)
        torch.testing.assert_close(*results, atol=1e-3, rtol=0, check_device=False)
    assert not COMPILER.failed
