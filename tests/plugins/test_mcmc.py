import numpy as np
import pytest
from scipy.stats import ks_2samp, multivariate_t

import cipbench
from cipbench import Latents
from cipbench.mcmc.mixture import FREEDOM, Mixture
from cipbench.mcmc.options import McmcOptions
from cipbench.mcmc.sampler import explore
from cipbench.mcmc.trace import Trace
from cipbench.registry import registry
from helpers import DATA, simulate, smoke

FEW = {"problem.pairs": 16}


def test_heat_moments():
    cases = np.load(DATA / "heat_cases.npz")
    draws = cipbench.sample("heat", "mcmc", cases["y"], 8000, settings=FEW)
    for ours, exact in (
        (draws.mean(1), cases["posterior_mean"]),
        (draws.std(1), cases["posterior_std"]),
    ):
        assert (
            np.linalg.norm(ours - exact, axis=(1, 2)) < 0.03 * np.linalg.norm(exact, axis=(1, 2))
        ).all()


@pytest.mark.parametrize(
    ("name", "mode", "modes"),
    [
        ("two-moons", lambda x: x.sum(1) > 0, 2),
        ("slcp", lambda x: 2 * (x[:, 2] > 0) + (x[:, 3] > 0), 4),
    ],
)
def test_every_mode_is_found_in_proportion(name, mode, modes):
    problem = registry().problem(name)()
    y = np.float32(simulate(problem, 4).y)
    for one, draws in zip(y, cipbench.sample(name, "mcmc", y, 3000, settings=FEW), strict=True):
        assert np.bincount(mode(draws), minlength=modes) / 3000 == pytest.approx(
            1 / modes, abs=0.035
        )
        exact = problem.reference(one).sample(20_000, np.random.default_rng(0))
        assert ks_2samp(draws, exact).statistic.max() < 0.045


def test_a_measurement_that_little_of_the_prior_allows():
    y = np.array([-1.05, 0.0])  # from the corners of the two-moons prior
    [draws] = cipbench.sample("two-moons", "mcmc", y, 2000, settings=FEW)
    exact = registry().problem("two-moons")().reference(y).sample(20_000, np.random.default_rng(0))
    assert ks_2samp(draws, exact).statistic.max() < 0.06


class Lopsided(Latents):
    """A fifth of the mass in a narrow mode, far from the wide one."""

    low, high = np.full(2, -10), np.full(2, 10)

    def log_likelihood(self, z, y):
        narrow = np.log(0.2 / 0.1**2) - ((z - 5) ** 2).sum(1) / (2 * 0.1**2)
        return np.logaddexp(narrow, np.log(0.8) - ((z + 4) ** 2).sum(1) / 2)


def test_unequal_modes_get_their_weights():
    rng = np.random.default_rng(0)
    trace = explore(Lopsided(), np.zeros(1), McmcOptions(population=8192), 4000, rng)
    assert trace.converged()
    assert np.mean(trace.z[..., 0] > 3) == pytest.approx(0.2, abs=0.02)


class Folded(Latents):
    """Two modes on a valley. The one at z > 0 is three times as wide, and higher."""

    low, high, least_squares = np.full(2, -1.0), np.full(2, 1.0), True

    def residuals(self, z, y):
        along = np.where(z[:, 0] > 0, 30 * (z[:, 0] - 0.5), 90 * (z[:, 0] + 0.5))
        return np.c_[along, 100 * (z[:, 1] - z[:, 0]), 2 * (z[:, 0] < 0)]

    def log_likelihood(self, z, y):
        return -(self.residuals(z, y) ** 2).sum(1) / 2


def test_least_squares_finds_another_mode_along_a_valley():
    trace = explore(
        Folded(), np.zeros(1), McmcOptions(other_modes=True), 4000, np.random.default_rng(0)
    )
    assert trace.converged()
    assert np.mean(trace.z[..., 0] > 0) == pytest.approx(3 / (3 + np.exp(-2)), abs=0.012)


def test_a_mixture_draws_from_the_density_that_it_reports():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2000, 2)) @ [[1, 2], [0, 0.5]] + rng.choice([0, 9], (2000, 1))
    mixture = Mixture.fit(points, 3, 2000, rng)
    shapes = mixture.factors @ mixture.factors.swapaxes(1, 2)
    pdfs = [
        multivariate_t(m, s, FREEDOM).pdf(points)
        for m, s in zip(mixture.means, shapes, strict=True)
    ]
    assert np.ptp(mixture.log_density(points) - np.log(mixture.weights @ pdfs)) < 1e-9
    draws = mixture.sample(400_000, rng)
    inverse_density = np.exp(np.log(2 * np.pi) - mixture.log_density(draws))
    assert np.mean(inverse_density * (np.linalg.norm(draws, axis=1) < 0.5)) == pytest.approx(
        np.pi / 4, rel=0.05
    )


def test_a_nudge_moves_points_and_leaves_their_mixture_unchanged():
    rng = np.random.default_rng(0)
    mixture = Mixture.fit(rng.exponential(size=(2000, 2)) @ [[1, 2], [0, 0.5]], 3, 2000, rng)
    start = points = mixture.sample(20_000, rng)
    for _ in range(10):
        points = mixture.nudge(points, np.full(20_000, 0.7), rng)
    assert np.corrcoef(start[:, 0], points[:, 0])[0, 1] < 0.5
    assert ks_2samp(mixture.log_density(points), mixture.log_density(start)).statistic < 0.02


def test_chains_that_disagree_or_crawl_are_not_converged():
    z = np.random.default_rng(0).normal(size=(5000, 4, 2))
    assert Trace(z).converged()
    assert Trace(z).effective == pytest.approx(20_000, rel=0.15)
    assert not Trace(z + np.eye(4, 2)).converged()
    assert not Trace(z[:50].repeat(10, 0)).converged()


def test_the_record_holds_diagnostics_and_solves():
    record = smoke("heat", "mcmc", {"method.max_sweeps": 4096, "problem.cases": 3})
    assert max(record["diagnostics"]["rhat"]) < 1.01
    assert min(record["diagnostics"]["ess"]) >= 400
    assert record["counts"]["sample"]["forward_solves"] > 3 * 400
