"""es-mda and laplace, which are exact for a Gaussian prior and linear physics."""

import numpy as np
import pytest
import torch
from scipy.optimize import least_squares

import cipbench
from helpers import fit_in_memory, plan, simulate

H, SD = np.random.default_rng(0).normal(size=(5, 3)), 0.3


class Bent(cipbench.DifferentiableLatents):
    def fields(self, z):
        return z + z**3


class Linear(cipbench.Problem):
    name, x, y_shape, noise = "linear", cipbench.Quantity((3,)), (5,), cipbench.GaussianNoise(SD)
    kind = cipbench.DifferentiableLatents

    def __init__(self, options=None):
        super().__init__(options)
        self.latents = self.kind(self, 3)

    def simulate(self, cases):
        return self.latents.simulate(cases)

    def forward(self, x):
        return x @ x.new_tensor(H.T)


class Cubic(Linear):
    kind = Bent


class Positive(Linear):
    """Linear in ln x."""

    def simulate(self, cases):
        return self.measure(np.exp([rng.standard_normal(3) for rng in cases.rngs]), cases)

    def forward(self, x):
        return super().forward(x.log())


def draws_of(problem, method, y, count, **options):
    cell = plan(problem, method, "cpu", {f"method.{key}": value for key, value in options.items()})
    pairs = simulate(cell.task.problem, options.get("members", 4), "train")
    sampler = fit_in_memory(cell, cipbench.Pairs(np.float32(pairs.x), pairs.y))
    return sampler.sample(np.float32(y), count, np.random.default_rng(0))


def whitened_error(draws, mean, precision):
    white = (draws - mean) @ np.linalg.cholesky(precision)
    return max(np.abs(white.mean(0)).max(), np.abs(np.cov(white.T) - np.eye(len(mean))).max())


Y = H @ [0.5, -1.0, 1.2]
PRECISION = np.eye(3) + H.T @ H / SD**2
MEAN = np.linalg.solve(PRECISION, H.T @ Y / SD**2)


@pytest.mark.parametrize("growth", [1, 3])
def test_es_mda_converges_as_its_ensemble_grows(growth):
    few, many = (draws_of(Linear, "es-mda", Y, 4000, members=n, growth=growth) for n in (4, 4000))
    assert whitened_error(many, MEAN, PRECISION) < 0.08 < whitened_error(few, MEAN, PRECISION)


def test_es_mda_takes_logarithms_of_what_spans_decades():
    draws = draws_of(Positive, "es-mda", Y, 4000, members=4000)
    assert whitened_error(np.log(draws), MEAN, PRECISION) < 0.08


@pytest.mark.parametrize("members", [4, 9])
def test_both_forms_of_the_gain_are_the_formula(members):
    from cipbench_ensemble import _gain

    W, G, X = (torch.randn(members, size) for size in (6, 6, 3))
    expected = W @ (G.T @ G + torch.eye(6)).inverse() @ G.T @ X
    assert torch.allclose(_gain(W, G, X), expected, atol=1e-4)


def test_laplace_by_gradients_has_scipys_mode_and_curvature():
    y = H @ [2.0, -6.0, 0.3]
    fit = least_squares(lambda z: np.r_[(H @ (z + z**3) - y) / SD, z], np.zeros(3))
    x = draws_of(Cubic, "laplace", y, 4000)
    root = np.sqrt(x**2 / 4 + 1 / 27)
    z = np.cbrt(x / 2 + root) + np.cbrt(x / 2 - root)  # Cardano's inverse of z + z^3
    assert whitened_error(z, fit.x, fit.jac.T @ fit.jac) < 0.08


def test_laplace_by_differences_is_exact_on_a_gaussian():
    draws = draws_of("gaussian", "laplace", np.full(10, 0.4), 8000)
    assert whitened_error(draws, np.full(10, 0.2), np.eye(10) / 0.05) < 0.15
    with pytest.raises(cipbench.InputError, match="sum of squares"):
        plan("slcp", "laplace")
