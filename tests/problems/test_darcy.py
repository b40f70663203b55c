import numpy as np
import pytest
import torch
from scipy.fft import idctn
from scipy.sparse.linalg import splu

from cipbench_darcy import Darcy, DarcyOptions
from darcy_lu import system
from helpers import simulate


def test_the_prior_is_a_cosine_series_through_tanh():
    pairs, k = simulate(Darcy(), 3), np.arange(32)
    a = (np.pi**2 * (k[:, None] ** 2 + k**2) + 49) ** (-5 / 4)
    g = idctn(
        32 * a / np.linalg.norm(a) * pairs.latents.reshape(3, 32, 32), axes=(1, 2), norm="ortho"
    )
    assert pairs.x == pytest.approx(np.tanh(1.5 * g))


@pytest.mark.parametrize("size", [8, 32])
def test_the_forward_map_matches_sparse_lu(size):
    problem, step = Darcy(DarcyOptions(size=size)), size // 8
    rough = np.random.default_rng(0).uniform(-3, 3, (3, size, size))
    x = np.concatenate([simulate(problem, 20).x, rough])
    for one, ours in zip(x, problem.forward(torch.tensor(x)).numpy(), strict=True):
        matrix, right = system(one)
        theirs = splu(matrix).solve(right).reshape(size, size)[step // 2 :: step, step // 2 :: step]
        assert ours == pytest.approx(theirs, rel=1e-8)


def test_a_uniform_medium_has_the_pressure_of_the_sine_series():
    odd, place = np.arange(1, 200, 2), 18.5 / 32
    terms = np.sin(np.pi * odd * place) / odd
    exact = 16 / np.pi**4 * (np.outer(terms, terms) / (odd[:, None] ** 2 + odd**2)).sum()
    assert float(Darcy().forward(torch.zeros(1, 32, 32))[0, 4, 4]) == pytest.approx(exact, rel=2e-3)


def test_the_gradient_matches_finite_differences_after_other_solves():
    problem = Darcy(DarcyOptions(size=8))
    x = torch.tensor(simulate(problem, 2).x, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x: problem.forward(x) + problem.forward(-x), x, atol=1e-8, fast_mode=True
    )
