import io
import math

import pytest
import torch
from torch.testing import assert_close

from brownne_hf import Gaussian, Langevin, nonlocal_gradient


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def descend(optimizer, x, steps, slope=torch.clone):
    for _ in range(steps):
        x.grad = slope(x)
        optimizer.step()


@pytest.mark.parametrize(
    "slope",
    [lambda x: 2 * x, lambda x: nonlocal_gradient(lambda p: p[..., 0] ** 2, x, density=Gaussian(5), nodes=2)],
    ids=["ordinary", "nonlocal"],
)
def test_stationary_variance_is_gibbs(slope):
    x = torch.ones(10_000, 1)
    descend(Langevin([x], lr=0.01, beta=4), x, 300, slope)
    assert x.var().item() == pytest.approx(1 / (4 * 2), rel=0.05)


@pytest.mark.parametrize("slope", [torch.zeros_like, lambda x: x**3 - x], ids=["brownian", "double well"])
def test_paths_obey_kolmogorovs_formula(slope):
    x, beta, lr = torch.full((20_000,), 0.2), 2.0, 0.005
    optimizer, integral = Langevin([x], lr=lr, beta=beta), 0.0
    for _ in range(200):
        # The generator, -F' f' + f'' / beta, applied to f = cos.
        integral += lr * (slope(x) * x.sin() - x.cos() / beta).mean().item()
        descend(optimizer, x, 1, slope)
    assert integral < -0.2
    assert x.cos().mean().item() == pytest.approx(math.cos(0.2) + integral, abs=0.01)


def test_infinite_beta_is_sgd():
    ours, theirs = (torch.ones(3, requires_grad=True) for _ in range(2))
    for x, optimizer in (
        (ours, Langevin([ours], lr=0.1, beta=math.inf)),
        (theirs, torch.optim.SGD([theirs], 0.1)),
    ):
        for _ in range(3):
            optimizer.zero_grad()
            optimizer.step(lambda x=x: x.sin().sum().backward())
    assert_close(ours, theirs)


def test_each_group_follows_its_own_beta_and_frozen_parameters_stay():
    scheduled, fixed, frozen = (torch.zeros(20_000) for _ in range(3))
    groups = [{"params": [scheduled], "beta": lambda step: 2.0**step}, {"params": [fixed, frozen]}]
    optimizer = Langevin(groups, lr=0.5, beta=10)
    fixed.grad = torch.zeros_like(fixed)
    descend(optimizer, scheduled, 3, torch.zeros_like)
    assert [scheduled.var(), fixed.var()] == pytest.approx([1 + 1 / 2 + 1 / 4, 3 / 10], rel=0.04)
    assert not frozen.any()


def test_a_schedule_resumes_from_a_checkpoint():
    def start(x):
        return Langevin([x], lr=0.1, beta=lambda step: 1.0 + step), x

    optimizer, x = start(torch.ones(5))
    descend(optimizer, x, 3)
    file = io.BytesIO()
    torch.save([optimizer.state_dict(), x, torch.get_rng_state()], file)
    descend(optimizer, x, 3)

    state, saved_x, random_state = torch.load(io.BytesIO(file.getvalue()))
    resumed, y = start(saved_x)
    resumed.load_state_dict(state)
    torch.set_rng_state(random_state)
    descend(resumed, y, 3)
    assert torch.equal(x, y)


@pytest.mark.parametrize(
    ("lr", "beta", "message"),
    [
        (-1, 1, "lr=-1"),
        (1, 0, "beta=0"),
        (1, math.nan, "beta=nan"),
        (1, lambda step: 1 - step, "beta=0 at step 1"),
    ],
)
def test_bad_settings_are_named(lr, beta, message):
    x = torch.ones(1)
    with pytest.raises(ValueError, match=message):
        descend(Langevin([x], lr=lr, beta=beta), x, 2)
