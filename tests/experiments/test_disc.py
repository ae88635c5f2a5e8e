import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from brownne_hf.experiments.disc import Disc, Mismatch

discs = st.builds(Disc, st.integers(8, 128), st.floats(0.01, 0.49))
places = st.lists(st.floats(0, 1), min_size=2, max_size=2).map(
    lambda c: torch.tensor([c], dtype=torch.float64)
)


@given(discs, places)
def test_the_whole_disc_is_always_in_view(disc, theta):
    assert disc.render(theta).sum().item() == pytest.approx(math.pi * (disc.radius * disc.size) ** 2)


def test_pixels_hold_their_coverage():
    theta = torch.tensor([0.23, 0.81]).double()
    row, column = 0.2 + 0.6 * theta
    fine = (torch.arange(1600) + 0.5) / 1600
    inside = (fine[:, None] - row) ** 2 + (fine - column) ** 2 < 0.2**2
    supersampled = inside.double().view(16, 100, 16, 100).mean((1, 3))
    assert_close(Disc(16, 0.2).render(theta[None])[0], supersampled, atol=2e-3, rtol=0)


def test_one_parameter_runs_along_the_diagonal():
    theta = torch.tensor([[0.3]])
    assert torch.equal(Disc().render(theta), Disc().render(theta.repeat(1, 2)))


@given(discs, places)
def test_mismatch_is_the_distance_between_whole_images(disc, theta):
    targets = torch.rand(3, disc.size, disc.size, generator=torch.Generator()).double()
    assert_close(
        Mismatch(disc, targets)(theta, torch.tensor([1]))[0], (disc.render(theta) - targets[1]).norm()
    )
