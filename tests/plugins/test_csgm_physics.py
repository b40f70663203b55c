"""The physics in `csgm-physics`, against the Kalman filter's formulas."""

import numpy as np
import pytest
import torch

import cipbench
from cipbench import GaussianNoise, Problem, Quantity
from cipbench_csgm.corrections import OfField, OfVector
from cipbench_csgm.misfit import Misfit
from helpers import brief, fit_in_memory, plan, simulate, smoke

SIDE, SENSORS, SD = 8, 12, 0.05
MIXING = torch.randn(SENSORS, SIDE**2, generator=torch.Generator().manual_seed(0)) / SIDE


class Sums(Problem):
    """A few precise sums over a white field, which no local network can keep."""

    name = "sums"
    x = Quantity((SIDE, SIDE))
    y_shape = (SENSORS,)
    noise = GaussianNoise(SD)

    def simulate(self, cases):
        return self.measure(np.stack([r.normal(size=(SIDE, SIDE)) for r in cases.rngs]), cases)

    def forward(self, x):
        return x.flatten(1) @ MIXING.to(x).T


def kalman(matrix, prior, data):
    """The mean and covariance of z ~ N(0, prior), given data = matrix z + white noise."""
    gain = prior @ matrix.T @ torch.linalg.inv(torch.eye(len(matrix)) + matrix @ prior @ matrix.T)
    return gain @ data, prior - gain @ matrix @ prior


@pytest.mark.parametrize(
    ("kind", "anchor"), [(OfVector, "data"), (OfField, "data"), (OfField, "mean")]
)
def test_corrected_draws_of_a_gaussian_have_its_posterior(kind, anchor):
    generator, matrix = torch.Generator().manual_seed(0), 4 * MIXING[:3, :5] * SIDE
    scale, data = torch.linspace(0.1, 0.5, 5)[None], torch.tensor([1.0, -2.0, 0.5])
    z = scale * torch.randn(20_000, 5, generator=generator)

    def misfit(z):
        return z @ matrix.T - data

    parts = (z,) if kind is OfVector else (0 * scale, scale, 3, generator)
    moved = kind(misfit, *parts)(z, anchor, generator)
    mean, covariance = kalman(matrix, scale[0].square().diag(), data * (anchor == "data"))
    torch.testing.assert_close(moved.mean(0), mean, atol=0.01, rtol=0)
    torch.testing.assert_close(torch.cov(moved.T), covariance, atol=0.001, rtol=0.05)


def test_a_vector_is_corrected_at_the_mode_of_curved_physics():
    generator = torch.Generator().manual_seed(0)
    z = torch.randn(4000, 1, generator=generator)
    moved = OfVector(lambda z: 100 * (z.exp() - 4), z)(z, "data", generator)
    assert float(moved.mean()) == pytest.approx(np.log(4), abs=0.003)  # 3 if linearised at 0
    assert float(moved.std()) == pytest.approx(1 / 400, rel=0.1)


def test_a_vector_is_corrected_at_the_best_mode_and_not_the_nearest():
    generator = torch.Generator().manual_seed(0)
    z = torch.randn(4000, 1, generator=generator)

    def misfit(z):  # -0.5 fits the first value, and 1.5 both
        return torch.cat([20 * (z + 0.5) * (z - 1.5), 3 * (z - 1.5)], 1)

    moved = OfVector(misfit, z)(z, "data", generator)
    assert float(moved.mean()) == pytest.approx(1.5, abs=0.02)
    assert float(moved.std()) == pytest.approx(1 / 40, rel=0.1)


def test_a_stage_is_told_the_kalman_step():
    cell = plan(Sums, "csgm-physics", settings=brief("csgm-physics") | {"method.network": "unet"})
    pairs = simulate(cell.task.problem, 16)
    pairs = cipbench.Pairs(*(np.float32(v) for v in (pairs.x, pairs.y, pairs.y_clean)))
    pipeline, y = fit_in_memory(cell, pairs).pipeline, torch.as_tensor(pairs.y[:2])
    generator = torch.Generator().manual_seed(0)
    estimate = 0.5 * torch.randn(2, 2, SIDE, SIDE, generator=generator)
    steps = Misfit(pipeline, y).feedback(estimate, SENSORS, generator).step
    for (mean, log_scale), measured, step in zip(estimate, y, steps, strict=True):
        gap = measured - MIXING @ pipeline.x.decode(mean[None]).flatten()
        matrix = MIXING * pipeline.x.scale.flatten() / SD
        expected, _ = kalman(matrix, (2 * log_scale).exp().flatten().diag(), gap / SD)
        torch.testing.assert_close(step.flatten(), expected, atol=0.01, rtol=0.01)


def test_it_fits_the_data_where_csgm_does_not():
    options = {"network": "unet", "examples": 6000, "batch": 32, "width": 8}
    settings = {f"method.{key}": value for key, value in options.items()}
    settings |= {"problem.pairs": 400, "problem.cases": 8}
    plain = smoke(Sums, "csgm", settings)
    ours = smoke(Sums, "csgm-physics", settings | {"method.iterations": SENSORS})
    assert (plain["track"], ours["track"]) == ("pairs", "physics")
    assert plain["metrics"]["excess_misfit"] > 50
    assert abs(ours["metrics"]["excess_misfit"]) < 1
    assert ours["metrics"]["spread_skill"] == pytest.approx(1, abs=0.2)
    assert ours["counts"]["train"]["adjoint_solves"] > 0


def test_draws_that_fit_already_are_left_alone():
    """A correction would count the data twice, and leave two thirds of the variance."""
    options = {"examples": 150_000, "batch": 256, "width": 64, "depth": 2, "steps": 16}
    settings = {f"method.{key}": value for key, value in options.items()}
    record = smoke("gaussian", "csgm-physics", settings | {"problem.pairs": 8000})
    assert record["diagnostics"]["anchor"] == "none"
    assert cipbench.draws(record).var(1, ddof=1).mean() == pytest.approx(0.05, rel=0.2)
