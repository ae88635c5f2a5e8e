import math

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from brownne_hf import BrownianReLU, brownian_relu
from brownne_hf.core import activation, noise


def test_without_noise_it_is_relu_and_leaves_the_generator_alone():
    x = torch.randn(100)
    state = torch.get_rng_state()
    for y in (
        brownian_relu(x, training=False),
        brownian_relu(x, 0),
        BrownianReLU().eval()(x),
        BrownianReLU(0)(x),
    ):
        assert torch.equal(y, x.relu())
    assert torch.equal(torch.get_rng_state(), state)


def test_sampling_turns_the_noise_on_in_eval_mode():
    module = BrownianReLU().eval()
    module.sampling = True
    assert not torch.equal(module(torch.ones(10)), module(torch.ones(10)))


def test_default_backward_noise_has_deviation_a_quarter():
    assert BrownianReLU().backward_std == pytest.approx(0.25, abs=1e-3)


@pytest.mark.parametrize(("base", "expected"), [(None, 1), (torch.nn.Identity(), 0)])
def test_no_noise_is_kept_for_the_backward_pass(base, expected):
    x = torch.randn(1000, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        BrownianReLU(base=base)(x)
    assert [tensor is x for tensor in saved if tensor.numel() > 2] == [True] * expected


def test_output_may_be_changed_in_place():
    x = torch.ones(3, 4, requires_grad=True)
    brownian_relu(x, v=0).mul_(2).sum().backward()
    assert torch.equal(x.grad, torch.full((3, 4), 2.0))


def test_gradient_can_be_differentiated_again():
    x, weight = torch.ones(50, requires_grad=True), torch.full((50,), 3.0, requires_grad=True)
    (dx,) = torch.autograd.grad(brownian_relu(x) @ weight, x, create_graph=True)
    torch.testing.assert_close(torch.autograd.grad(dx.sum(), weight)[0], dx / 3)


def test_compiled_module_follows_alpha_through_zero_without_recompiling():
    counter = CompileCounterWithBackend("aot_eager")
    module = BrownianReLU(1.0)
    compiled = torch.compile(module, backend=counter, fullgraph=True)
    x = -torch.ones(50_000, requires_grad=True)
    for alpha in (1.0, 0.0, 0.25):
        module.alpha = alpha
        assert compiled(x).std().item() == pytest.approx(alpha, rel=0.02)
    assert counter.frame_count == 1


def test_fused_formula_of_the_gpu_path_serves_any_shape(monkeypatch):
    monkeypatch.setattr(activation, "_fused", lambda f: torch.compile(f, dynamic=True, backend="aot_eager"))
    key, alpha = torch.tensor(12345), torch.tensor(0.5)
    for x in (torch.randn(4, 6).T, torch.randn(2, 3, 5)):
        fused = activation._run_fused(noise.forward, x, None, key, alpha)
        torch.testing.assert_close(fused, noise.forward(x, None, key, alpha))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_draws_both_noises():
    x = torch.full((500, 400), -4.0, device="cuda", requires_grad=True)
    y = brownian_relu(x)
    y.sum().backward()
    assert (y.std().item(), x.grad.std().item()) == pytest.approx((0.02, 0.25), rel=0.02)


@pytest.mark.parametrize(
    "bad",
    [{"alpha": -0.1}, {"alpha": math.nan}, {"alpha": math.inf}, {"n": 1.5}, {"n": 500}, {"v": math.nan}],
)
def test_bad_settings_are_named(bad):
    ((name, value),) = bad.items()
    for call in (BrownianReLU, lambda **bad: brownian_relu(torch.ones(1), **bad)):
        with pytest.raises(ValueError, match=f"{name}={value}"):
            call(**bad)


def test_integer_input_is_refused():
    with pytest.raises(TypeError, match="floating-point"):
        brownian_relu(torch.ones(3, dtype=torch.int64))
