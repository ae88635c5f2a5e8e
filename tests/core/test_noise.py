"""The two noise laws, for the CPU kernel and the plain torch reference alike."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from brownne_hf import BrownianReLU, brownian_relu
from brownne_hf.core import activation

SIZE = 200_000


@pytest.fixture(params=["kernel", "reference"], autouse=True)
def path(request, monkeypatch):
    if request.param == "reference":
        monkeypatch.setattr(activation, "_suits_kernel", lambda x: False)
    torch.manual_seed(0)


def both_passes(x, **settings):
    """The forward noise and the noise on the slope."""
    x = x.clone().requires_grad_()
    y = brownian_relu(x, **settings)
    (slope,) = torch.autograd.grad(y, x, torch.ones_like(y))
    return (y - x.relu()).detach().double(), slope.double() - (x > 0).double()


def standardised(size=SIZE, dtype=torch.float32):
    forward, backward = both_passes(-torch.ones(size, dtype=dtype), alpha=1.0, n=0, v=0.5 / (1 - math.log(2)))
    return forward.numpy(), backward.numpy()


def assert_independent(first, second):
    """No correlation between the values, nor between their sizes."""
    for a, b in ((first, second), (first**2, second**2)):
        assert abs(np.corrcoef(a, b)[0, 1]) < 4.5 / math.sqrt(len(a))


@pytest.mark.parametrize("point", [-9.0, -0.04, 0.25, 16.0])
def test_forward_noise_is_two_sided_brownian_motion(point):
    noise, _ = both_passes(torch.full((SIZE,), point), alpha=0.3)
    assert stats.kstest(noise, stats.norm(0, 0.3 * math.sqrt(abs(point))).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("alpha", "n", "v"), [(0.01, 10, 1.0), (0.5, 1, -3.0)])
def test_backward_noise_has_the_variance_of_theorem_14(alpha, n, v):
    _, noise = both_passes(torch.randn(SIZE), alpha=alpha, n=n, v=v)
    deviation = alpha * math.sqrt(2 ** (n + 1) * abs(v) * (1 - math.log(2)))
    assert stats.kstest(noise, stats.norm(0, deviation).cdf).pvalue > 1e-3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_tails_are_normal_in_every_precision(dtype):
    for noise in standardised(2_000_000, dtype):
        for edge in (3.0, 4.0, 4.5):
            # Values from half a rounding step beyond the edge round to beyond it.
            share = stats.norm.sf(edge + 2 ** math.floor(math.log2(edge)) * torch.finfo(dtype).eps / 2)
            for count in ((noise > edge).sum(), (noise < -edge).sum()):
                assert stats.binomtest(int(count), len(noise), share).pvalue > 1e-4


def test_elements_are_independent():
    for noise in standardised():
        for lag in (1, 2, 3, 16, 768, 3072, 4096, 65536):
            assert_independent(noise[lag:], noise[:-lag])
        # No lag at all stands out in the spectrum either.
        power = np.abs(np.fft.rfft(noise)[1:-1]) ** 2 / len(noise)
        assert power.max() < math.log(len(power)) + 9


def test_calls_and_passes_are_independent():
    streams = [*standardised(), *standardised()]
    for index, first in enumerate(streams):
        for second in streams[:index]:
            assert_independent(first, second)


def test_one_element_is_normal_across_calls():
    module = BrownianReLU(1.0)
    draws = [module(-torch.ones(1)).item() for _ in range(2000)]
    assert stats.kstest(draws, "norm").pvalue > 1e-3


def test_one_seed_repeats_both_passes():
    first = standardised(1000)
    torch.manual_seed(0)
    np.testing.assert_array_equal(first, standardised(1000))


def test_backward_noise_multiplies_the_incoming_gradient():
    x = torch.randn(1000, requires_grad=True)
    y, grad = brownian_relu(x), torch.randn(1000)
    (slope,) = torch.autograd.grad(y, x, torch.ones(1000), retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(y, x, 1024 * grad)[0], 1024 * grad * slope)


@pytest.mark.parametrize("base", [torch.nn.GELU(), torch.nn.SiLU(inplace=True)])
def test_a_kept_activation_gets_the_same_noise_as_relu(base):
    x = torch.randn(1000, requires_grad=True)
    forward, backward = both_passes(x.detach(), alpha=0.1)
    torch.manual_seed(0)
    torch.randn(1000)
    noisy, clean = BrownianReLU(0.1, base=base)(x * 1), base(x * 1)
    torch.testing.assert_close(noisy - clean, forward.float())
    torch.testing.assert_close(torch.autograd.grad((noisy - clean).sum(), x)[0], backward.float())


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_nan_in_gives_nan_out_and_nothing_else_does(dtype):
    x = torch.tensor([math.nan, -math.nan, 0.0, 1.0, -1.0] * 20, dtype=dtype, requires_grad=True)
    y = brownian_relu(x)
    (dx,) = torch.autograd.grad(y, x, x.detach())
    assert y.dtype == dx.dtype == dtype
    assert torch.equal(y.isnan(), x.isnan())
    assert torch.equal(dx.isnan(), x.isnan())
