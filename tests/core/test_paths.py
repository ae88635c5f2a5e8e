import math

import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from brownne_hf import BrownianPath, ExponentialRectangle, nonlocal_derivative


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_covariance_is_that_of_two_sided_brownian_motion():
    x = torch.tensor([[-2.0], [-0.3], [0.0], [0.1], [0.7], [1.5]]).double()
    values = BrownianPath(20_000)(x)
    assert_close(values @ values.T / 20_000, (x.abs() + x.T.abs() - (x - x.T).abs()) / 2, atol=0.06, rtol=0)
    assert not values[2].any()


@pytest.mark.parametrize(("start", "spacing"), [(-700, 0.13), (-0.004, 1e-6), (900, 1e-6)])
def test_increments_of_one_path_are_independent_normals_at_any_scale(start, spacing):
    x = start + spacing * torch.arange(10_000).double()[:, None]
    steps = BrownianPath()(x).diff() / math.sqrt(spacing)
    assert stats.kstest(steps, "norm").pvalue > 0.001
    assert abs((steps[1:] * steps[:-1]).mean()) < 0.04


def test_a_path_is_the_same_function_however_it_is_called():
    path, x = BrownianPath(), torch.randn(2, 3, 1)
    assert_close(path(x), torch.stack([path(point) for point in x.view(6, 1)]).view(2, 3))


@pytest.mark.parametrize(("n", "v", "x"), [(1, 1.0, -0.7), (10, 1.0, 3.0), (6, -0.3, 0.0), (16, 2.0, -5.0)])
def test_derivative_is_normal_with_the_variance_of_theorem_14(n, v, x):
    slopes = nonlocal_derivative(BrownianPath(8000), [x], [v], density=ExponentialRectangle(n))
    variance = 2 ** (n + 1) * abs(v) * (1 - math.log(2))
    assert slopes.var().item() == pytest.approx(variance, rel=0.05)
    assert stats.kstest(slopes / math.sqrt(variance), "norm").pvalue > 0.001


@pytest.mark.parametrize(
    ("x", "message"), [([[3.0]], "extent=2"), ([[math.nan]], "nan"), ([0.1, 0.2], "shape")]
)
def test_points_off_the_path_are_refused(x, message):
    with pytest.raises(ValueError, match=message):
        BrownianPath(extent=2)(torch.tensor(x))
