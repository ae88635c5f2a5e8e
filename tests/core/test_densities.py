import pickle

import pytest
import torch
from scipy import stats

from brownne_hf import ExponentialRectangle, Gaussian, LinearRectangle

laws = pytest.mark.parametrize(
    ("density", "law"),
    [
        (LinearRectangle(5), stats.uniform(1 / 5, 1 / 4 - 1 / 5)),
        (ExponentialRectangle(3), stats.uniform(1 / 8, 1 / 8)),
        (Gaussian(4), stats.norm(0, 1 / 4)),
    ],
    ids=["linear", "exponential", "gaussian"],
)


@laws
def test_samples_follow_the_law(density, law):
    steps = density.sample((20_000,), torch.Generator().manual_seed(0))
    assert stats.kstest(steps, law.cdf).pvalue > 0.01


@laws
def test_pdf_is_the_laws(density, law):
    t = torch.linspace(-1.003, 1, 200, dtype=torch.float64)
    assert density.pdf(t).tolist() == pytest.approx(law.pdf(t))


@laws
def test_quadrature_has_the_laws_moments(density, law):
    steps, weights = density.quadrature(density.default_nodes)
    assert [(weights @ steps**k).item() for k in range(5)] == pytest.approx([law.moment(k) for k in range(5)])


@laws
@pytest.mark.parametrize("nodes", [1, 2, 7])
def test_quadrature_never_steps_by_zero(density, law, nodes):
    steps, weights = density.quadrature(nodes)
    assert steps.all()
    assert weights.sum() == pytest.approx(1)


def test_densities_are_values():
    assert pickle.loads(pickle.dumps(LinearRectangle(3))) == LinearRectangle(3) != ExponentialRectangle(3)


@pytest.mark.parametrize(
    ("family", "n"),
    [
        (LinearRectangle, 1),
        (LinearRectangle, 2.5),
        (ExponentialRectangle, -1),
        (Gaussian, 0),
        (Gaussian, "3"),
    ],
)
def test_bad_n_is_named(family, n):
    with pytest.raises(ValueError, match=f"n={n!r}"):
        family(n)
