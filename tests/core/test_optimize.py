import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from brownne_hf import Gaussian, LinearRectangle, minimize

methods = pytest.mark.parametrize("method", ["narrowing", "paper"])


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def bowl(x, centre=0.3):
    return (x - centre).square().sum(-1)


def rosenbrock(x):
    return (100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (1 - x[..., :-1]) ** 2).sum(-1)


def weierstrass(x):
    k = torch.arange(12)
    return (0.5**k * (1 - torch.cos(3**k * (x[..., None] - 1)))).sum((-1, -2))


@pytest.mark.parametrize(
    ("fn", "d"),
    [
        (lambda x: bowl(x, 1), 20),
        (rosenbrock, 2),
        (weierstrass, 2),
        (lambda x: (x - 1).abs().sqrt().sum(-1), 3),
        (lambda x: (x - 1).abs().amax(-1), 4),
        (lambda x: (1e5 * (x - 1).abs()).floor().sum(-1), 2),
        (lambda x: (x - x.log()).sum(-1), 2),
    ],
    ids=["bowl", "rosenbrock", "weierstrass", "cusp", "max", "staircase", "nan on half"],
)
def test_default_finds_the_minimum_from_nine_starts_in_ten(fn, d):
    result = minimize(fn, torch.rand(30, d).double() * 4 - 2, bounds=[(-2, 2)])
    assert ((result.x - 1).abs().amax(-1) < 1e-3).double().mean() >= 0.9
    assert result.success.all()
    assert_close(result.fun, fn(result.x))


@pytest.mark.parametrize("density", [LinearRectangle(1000), Gaussian(1000)], ids=repr)
def test_papers_method_gets_as_close_as_its_density_is_narrow(density):
    result = minimize(bowl, [0.9, 0.1], bounds=[(0, 1)], method="paper", density=density, restarts=3)
    assert result.x.tolist() == pytest.approx([0.3, 0.3], abs=2e-3)


def test_restarts_let_the_papers_method_leave_a_plateau():
    def share_found(restarts):
        x0 = torch.full((30, 1), 0.9)
        result = minimize(
            lambda x: bowl(x).clamp(max=0.01), x0, bounds=[(0, 1)], method="paper", restarts=restarts
        )
        return (result.fun < 1e-3).double().mean()

    assert share_found(0) == 0
    assert share_found(20) > 0.9


@methods
@settings(max_examples=15)
@given(maxfev=st.integers(1, 90), d=st.integers(1, 3), chunk_size=st.integers(3, 40))
def test_every_evaluation_is_counted_in_the_box_and_within_budget(method, maxfev, d, chunk_size):
    x0, seen = torch.rand(3, d), [[], [], []]

    def fn(points, start):
        assert len(points) <= chunk_size
        assert ((points >= 0) & (points <= 1)).all()
        values = bowl(points, 0.99)
        for index, value in zip(start, values, strict=True):
            seen[index].append(value)
        return values

    options = {"method": method, "maxfev": maxfev, "chunk_size": chunk_size}
    result = minimize(fn, x0, bounds=[(0, 1)], start_args=(torch.arange(3),), **options)
    assert result.nfev.tolist() == [len(values) for values in seen]
    assert result.fun.tolist() == [min(values) for values in seen]
    assert (result.nfev <= maxfev).all()
    assert torch.equal(result.success, result.nfev < maxfev)


def test_each_start_solves_its_own_problem_and_keeps_its_shape():
    centres, x0 = torch.rand(2, 3, 2), torch.zeros(2, 3, 2)
    result = minimize(lambda x, centre, gain: gain * bowl(x, centre), x0, (5,), start_args=(centres,))
    assert_close(result.x, centres, atol=1e-4, rtol=0)
    assert result.fun.shape == result.nfev.shape == result.nit.shape == (2, 3)
    assert not x0.any()


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        (None, [500, -40]),
        ([(None, 2), (-3, None)], [2, -3]),
        ([(0, 0), (-100, 100)], [0, -40]),
        ([(0, 0)], [0, 0]),
        (torch.tensor([[0, 1], [-50, math.inf]]), [1, -40]),
    ],
)
def test_sides_can_be_open_active_or_fixed(bounds, expected):
    result = minimize(bowl, [0, 0], (torch.tensor([500, -40]),), bounds=bounds)
    assert result.x.tolist() == pytest.approx(expected, abs=1e-3)
    assert result.success


@methods
def test_units_of_x_and_of_fn_do_not_matter(method):
    def solve(unit, gain):
        bounds = [(0, 2 * each) for each in unit.tolist()]
        options = {"method": method, "maxfev": 150, "generator": torch.Generator().manual_seed(1)}
        return minimize(lambda x: gain * rosenbrock(x / unit), unit / 4, bounds=bounds, **options).x / unit

    assert_close(
        solve(torch.tensor([2.0**-20, 2.0**12]).double(), 2.0**-30), solve(torch.ones(2).double(), 1)
    )


@methods
@pytest.mark.parametrize(("value", "success"), [(1.0, True), (math.nan, False), (math.inf, False)])
def test_a_constant_function_ends_early_at_the_start(method, value, success):
    result = minimize(lambda x: torch.full((len(x),), value), [0.5, 0.5], bounds=[(0, 1)], method=method)
    assert result.x.tolist() == [0.5, 0.5]
    assert result.success == success
    assert result.nfev < 200


def test_a_function_with_no_minimum_is_no_success():
    assert not minimize(lambda x: x[..., 0], [0.0], maxfev=300).success


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fn": lambda x: x}, "one value for each point"),
        ({"x0": 0.5}, "shape"),
        ({"x0": torch.zeros(5000)}, r"starts \* d\^2"),
        ({"bounds": (0, 1)}, "pairs"),
        ({"bounds": [(0, 1)] * 3}, "2 .* pairs"),
        ({"bounds": [(1, 0)]}, "low <= high"),
        ({"bounds": [(2, 3)]}, "outside"),
        ({"method": "BFGS"}, "method='BFGS'"),
        ({"density": Gaussian(3)}, 'method="paper"'),
        ({"density": 100, "method": "paper"}, "density=100"),
        ({"x0": torch.zeros(3, 2), "start_args": (torch.zeros(4),)}, "start_args"),
        ({"maxfev": 0}, "maxfev=0"),
        ({"restarts": -1}, "restarts=-1"),
        ({"tol": 0}, "tol=0"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        minimize(**{"fn": bowl, "x0": [0.5, 0.5]} | change)
