import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special
from torch.testing import assert_close

from brownne_hf import (
    ExponentialRectangle,
    Gaussian,
    LinearRectangle,
    nonlocal_derivative,
    nonlocal_gradient,
    nonlocal_taylor,
)

densities = st.one_of(
    st.builds(LinearRectangle, st.integers(2, 500)),
    st.builds(ExponentialRectangle, st.integers(0, 12)),
    st.builds(Gaussian, st.integers(1, 500)),
)
vectors = st.lists(st.integers(-200, 200), min_size=3, max_size=3).map(
    lambda c: torch.tensor(c).double() / 100
)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def wave(x):
    return x.sum(-1).sin()


def bowl(x):
    return x.square().sum(-1) / 2


def bump(x):
    return torch.exp(-bowl(x))


def field(x):
    return torch.stack([wave(x), bump(x)], -1)


def mean_step(density):
    return 0 if isinstance(density, Gaussian) else sum(density.support) / 2


def closed_form_of_wave(x, v, density):
    phase, k = x.sum().item(), v.sum().item()
    if isinstance(density, Gaussian):
        return math.cos(phase) * density.n * math.sqrt(math.pi / 2) * math.erf(k / density.n / math.sqrt(2))
    if abs(k) < 1e-12:
        return 0
    a, b = density.support
    (si_a, ci_a), (si_b, ci_b) = special.sici(abs(k) * a), special.sici(abs(k) * b)
    odd, even = math.copysign(1, k) * (si_b - si_a), ci_b - ci_a - math.log(b / a)
    return (math.cos(phase) * odd + math.sin(phase) * even) / (b - a)


@given(vectors, vectors, densities)
def test_default_quadrature_matches_closed_forms(x, v, density):
    on_bowl, on_wave = (nonlocal_derivative(fn, x, v, density=density).item() for fn in (bowl, wave))
    assert on_bowl == pytest.approx((x @ v).item() + mean_step(density) * bowl(v).item(), abs=1e-9)
    assert on_wave == pytest.approx(closed_form_of_wave(x, v, density), abs=1e-7)


def test_widest_gaussian_resolves_a_function_with_nearby_poles():
    def runge(x):
        return 1 / (1 + x * x)

    def integrand(t):
        return (runge(0.3 + t) - runge(0.3 - t)) / t * math.exp(-t * t / 2) / math.sqrt(2 * math.pi)

    got = nonlocal_derivative(lambda x: runge(x[..., 0]), [0.3], [1.0], density=Gaussian(1))
    assert got.item() == pytest.approx(integrate.quad(integrand, 0, math.inf)[0], abs=1e-8)


@pytest.mark.parametrize("density", [LinearRectangle(2), ExponentialRectangle(1), Gaussian(2)], ids=repr)
def test_sampling_is_unbiased_and_fresh_for_each_point(density):
    x, v = normal(3), normal(3)
    draws = nonlocal_derivative(wave, x.expand(2000, 3), v, density=density, method="sample", nodes=5)
    assert 0 < abs(draws.mean() - closed_form_of_wave(x, v, density)) < 4 * draws.std() / 2000**0.5


@given(vectors, vectors, densities, st.floats(-5, 5))
def test_derivative_is_linear_in_the_function(x, v, density, c):
    on_wave, on_bump, on_sum = (
        nonlocal_derivative(fn, x, v, density=density) for fn in (wave, bump, lambda p: wave(p) + c * bump(p))
    )
    assert_close(on_sum, on_wave + c * on_bump)


@pytest.mark.parametrize("density", [LinearRectangle(3), ExponentialRectangle(1)], ids=repr)
def test_product_rule_of_lemma_4(density):
    x, v = normal(3), normal(3)
    low, high = density.support

    def integrand(t):
        y = x + t * v
        return (2 * wave(y) * bump(y) - wave(x) * bump(y) - wave(y) * bump(x)).item() / t / (high - low)

    on_wave, on_bump, on_product = (
        nonlocal_derivative(fn, x, v, density=density) for fn in (wave, bump, lambda p: wave(p) * bump(p))
    )
    assert_close(
        on_product, (wave(x) * on_bump + bump(x) * on_wave + integrate.quad(integrand, low, high)[0]) / 2
    )


@pytest.mark.parametrize(
    "sequence",
    [
        [LinearRectangle(n) for n in (4, 32, 256, 2048)],
        [ExponentialRectangle(n) for n in (2, 5, 8, 11)],
        [Gaussian(n) for n in (2, 8, 32, 128)],
    ],
)
def test_smooth_functions_converge_uniformly_as_in_theorem_5(sequence):
    x, v = normal(200, 2), torch.tensor([0.6, -0.8]).double()
    exact = -bump(x) * (x @ v)
    errors = torch.stack([(nonlocal_derivative(bump, x, v, density=d) - exact).abs().max() for d in sequence])
    assert (errors[1:] < errors[:-1] / 4).all()
    assert errors[-1] < 1e-3


def test_lipschitz_functions_converge_almost_everywhere_but_not_uniformly():
    def slope_of_abs(x, n):
        return nonlocal_derivative(
            lambda p: p[..., 0].abs(), [x], [1.0], density=ExponentialRectangle(n)
        ).item()

    assert slope_of_abs(-0.01, 20) == pytest.approx(-1)
    # However large n is, a point this close to the kink is far from its slope of -1.
    assert [slope_of_abs(-(2.0**-n), n) for n in (5, 20)] == pytest.approx([1 - 2 * math.log(2)] * 2)


def test_taylor_approximant_tends_to_the_classical_one_as_in_theorem_7():
    x0, x = normal(3), normal(50, 3)
    classical = field(x0) + (x - x0) @ torch.autograd.functional.jacobian(field, x0).T
    for n in (4, 8, 16):
        approximant = nonlocal_taylor(field, x0, density=ExponentialRectangle(n))
        # No second derivative of `field` exceeds one, so each slope is off by less than the longest step / 2.
        assert ((approximant(x) - classical).abs() <= 2.0**-n * (x - x0).abs().sum(-1, keepdim=True)).all()
        assert_close(approximant(x0), field(x0))


def test_taylor_approximant_broadcasts_against_its_centres():
    x0, x = normal(4, 3), normal(5, 1, 3)
    assert_close(nonlocal_taylor(bowl, x0, density=Gaussian(3))(x), bowl(x) - bowl(x - x0))


@given(vectors, vectors, densities)
def test_quotients_obey_the_moment_bound_of_theorem_8(x, v, density):
    quotients = nonlocal_derivative(wave, x.expand(200, 3), v, density=density, method="sample", nodes=1)
    bound = v.norm() * math.sqrt(3) + 1e-6
    assert all((quotients**k).mean().abs() <= bound**k for k in range(1, 5))
    assert quotients.var(correction=0) <= bound**2 - quotients.mean() ** 2


@pytest.mark.parametrize("n", [2, 6, 10])
def test_gradient_is_an_epsilon_subgradient_on_a_bounded_domain_as_in_theorem_11(n):
    def convex(x):
        return x.logsumexp(-1)

    x = torch.rand(50, 1, 3).double()
    y = torch.cat([torch.rand(50, 200, 3).double(), (x + 2.0**-n * normal(50, 200, 3)).clamp(0, 1)], 1)
    slope = nonlocal_gradient(convex, x, density=ExponentialRectangle(n))
    gap = convex(y) - convex(x) - ((y - x) * slope).sum(-1)
    # Second derivatives are at most 1/4, and three coordinates each differ by at most one.
    epsilon = 3 * (1 / 4) * (1.5 * 2.0**-n) / 2
    assert -epsilon <= gap.min() < 0


def test_mean_over_random_directions_converges_as_in_theorem_13():
    x, v = normal(20, 1, 3), normal(100, 3) + 1
    exact = -bump(x) * (x @ v.mean(0))
    for n in (10, 100, 1000):
        mean = nonlocal_derivative(bump, x, v, density=LinearRectangle(n)).mean(1, keepdim=True)
        assert (mean - exact).abs().max() <= bowl(v).mean() / (n - 1)


def test_random_directions_estimate_the_jacobian():
    x = normal(2, 3) / 2
    got = nonlocal_gradient(field, x, density=LinearRectangle(1000), random_directions=20_000, nodes=1)
    assert_close(got, torch.vmap(torch.func.jacrev(field))(x), atol=0.04, rtol=0)


def test_direction_matrix_with_a_density_for_each_row():
    x, rows = normal(5, 4, 3), normal(4, 3)
    each = [LinearRectangle(2), Gaussian(3), LinearRectangle(2), ExponentialRectangle(4)]
    bias = torch.tensor([mean_step(density) for density in each]).double() * bowl(rows)
    assert_close(nonlocal_gradient(bowl, x, density=each, directions=rows), x @ rows.T + bias)


@pytest.mark.parametrize(("n", "sigma"), [(2, 0.0), (5, 0.0), (2, 1.0), (10, 1.0)])
def test_biased_descent_falls_to_its_noise_floor_as_in_theorems_9_and_10(n, sigma):
    density, rate, x = ExponentialRectangle(n), 0.2, torch.full((3000, 2), 10.0).double()
    for _ in range(70):
        x = x - rate * (nonlocal_gradient(bowl, x, density=density, nodes=1) + sigma * normal(3000, 2))
    bias, variance = mean_step(density) / 2, rate * sigma**2 / (2 - rate)
    assert bowl(x).mean().item() == pytest.approx(bias**2 + variance, rel=0.06)


@pytest.mark.parametrize("chunk_size", [1, 5, 100])
@pytest.mark.parametrize("method", ["quadrature", "sample"])
def test_chunks_bound_each_call_and_keep_the_result(chunk_size, method):
    x, matrix, sizes = normal(7, 3), normal(3, 4), []

    def linear(points):
        sizes.append(len(points))
        return (points @ matrix).unflatten(-1, (2, 2))

    got = nonlocal_gradient(linear, x, density=Gaussian(2), method=method, nodes=12, chunk_size=chunk_size)
    assert_close(got, matrix.T.reshape(2, 2, 3).expand(7, 2, 2, 3))
    assert max(sizes) <= chunk_size
    assert sum(sizes) == 7 * (1 + 3 * 12)


def test_calls_stay_small_in_many_dimensions_by_default():
    x, sizes = normal(3000), []

    def fn(points):
        sizes.append(points.numel())
        return bowl(points)

    assert_close(nonlocal_gradient(fn, x, density=Gaussian(2), nodes=2), x)
    assert max(sizes) * 8 < 16e6


def test_indicator_functions_have_derivatives():
    got = nonlocal_derivative(lambda x: x[..., 0] > 0, [0.0], [1.0], density=ExponentialRectangle(3))
    assert got.item() == pytest.approx(8 * math.log(2))


def test_autograd_passes_through():
    x = normal(4, 3).requires_grad_()
    nonlocal_gradient(bowl, x, density=LinearRectangle(5)).sum().backward()
    assert_close(x.grad, torch.ones_like(x))


def test_a_generator_repeats_the_draws_and_spares_torchs_own():
    x, before = normal(3), torch.get_rng_state()
    first, second = (
        nonlocal_gradient(
            wave, x, density=Gaussian(2), random_directions=3, method="sample", generator=torch.Generator()
        )
        for _ in range(2)
    )
    assert torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(("x", "n"), [([1.0, 1.0], 24), ([1e6, 0.0], 10)])
def test_steps_that_round_away_raise(x, n):
    x, density = torch.tensor(x), ExponentialRectangle(n)
    with pytest.raises(ValueError, match="float32 rounds away"):
        nonlocal_derivative(bowl, x, torch.ones(2), density=density)
    in_fp64 = nonlocal_derivative(bowl, x.double(), torch.ones(2), density=density)
    assert in_fp64.item() == pytest.approx(x.sum().item(), rel=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fn": lambda x: x.sum()}, "one value for each point"),
        ({"fn": lambda x: 1.0}, "torch tensor"),
        ({"x": torch.tensor(1.0)}, "shape"),
        ({"x": [math.nan, 0]}, "NaN"),
        ({"density": 10}, "density=10"),
        ({"density": [Gaussian(1)] * 3}, "3 densities for 2 directions"),
        ({"directions": torch.ones(2, 3)}, "last dimension must be 2"),
        ({"directions": torch.ones(2)}, "matrix"),
        ({"directions": torch.eye(2), "random_directions": 2}, "no `directions`"),
        ({"method": "exact"}, "method='exact'"),
        ({"nodes": 0}, "nodes=0"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nonlocal_gradient(**{"fn": bowl, "x": torch.ones(2), "density": Gaussian(1)} | change)
