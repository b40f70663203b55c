"""Guided samplers over exact denoisers, against posteriors that have a closed form."""

import re
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.stats import wasserstein_distance

import cipbench
import mixture
from cipbench.diffusion import DiffusionPrior, GuidedSampler, dpm_solver
from cipbench.interfaces.meter import Meter
from cipbench.support.files import write_weights
from cipbench_heat import Heat
from cipbench_heat.prior import plateau, ramp
from helpers import fit_in_memory, plan, simulate, smoke
from timing import training_pairs

Y = np.full(10, 0.4, np.float32)  # on `gaussian`, the posterior is then N(0.2, 0.05)


def exact(problem, method, **options):
    """The sampler, over the problem's true denoiser."""
    settings = {f"method.{key}": value for key, value in options.items()}
    cell = plan(problem, method, "cpu", settings | {"method.prior": "exact-prior"})
    pairs = simulate(cell.task.problem, 256, "train")
    return fit_in_memory(cell, cipbench.Pairs(np.float32(pairs.x), np.float32(pairs.y)))


def on_gaussian(method, draws=2000, **options):
    """The mean and variance of the draws, over the posterior's."""
    drawn = exact("gaussian", method, **options).sample(Y, draws, np.random.default_rng(0))
    return drawn.mean() / 0.2, drawn.var(0).mean() / 0.05


def on_mixture(method, draws=3000, **options):
    """The Wasserstein distance in the number that is not measured. The prior's is 0.38."""
    rng = np.random.default_rng(0)
    drawn = exact(mixture.Mixture, method, **options).sample(mixture.Y, draws, rng)
    return wasserstein_distance(drawn[:, 1], mixture.posterior(10**5, rng)[:, 1])


def test_mmps_is_exact_on_a_gaussian_and_biased_on_a_mixture():
    assert on_gaussian("mmps", steps=3) != pytest.approx((1, 1), abs=0.05)
    for options in ({}, {"gmres": False}):
        assert on_gaussian("mmps", steps=96, **options) == pytest.approx((1, 1), abs=0.03)
    assert on_mixture("mmps", 8000) == pytest.approx(0.065, abs=0.02)


def test_tds_converges_as_its_particles_grow():
    few, many = (on_mixture("tds", particles=count, widening=10) for count in (1, 48))
    assert few > 0.2 and many < 0.04
    assert on_gaussian("tds", 1000, particles=32) == pytest.approx((1, 1), abs=0.05)


def test_pnp_dm_converges_as_its_sweeps_grow_and_its_radius_falls():
    budgets = [(8, 2.0), (30, 0.8), (200, 0.15)]
    settings = [{"steps": steps, "first_level": 3, "last_level": last} for steps, last in budgets]
    found = [on_gaussian("pnp-dm", 1000, iterations=1, sde_steps=12, **one) for one in settings]
    errors = np.abs(np.subtract(found, 1)).max(1)
    assert errors[0] > errors[1] > errors[2] and errors[2] < 0.06


def test_daps_follows_its_recursion_and_stays_too_wide():
    """With a Gaussian prior and one evaluation at each level, every step is linear."""
    sampler, variance = exact("gaussian", "daps", steps=100, ode_steps=1, iterations=1), 0.0
    mean = float(sampler.base.centre.mean())
    for sigma in sampler.sigmas():
        shrink = kept = 0.1 / (0.1 + sigma**2)  # by the denoiser, and of c by the data step
        mean = kept * shrink * mean + (1 - kept) * Y[0]
        variance = (kept * shrink) ** 2 * (variance + sigma**2) + kept * sigma**2
    drawn = sampler.sample(Y, 3000, np.random.default_rng(0))
    assert (drawn.mean(), drawn.var(0).mean()) == pytest.approx((mean, variance), rel=0.03)
    wide = on_gaussian("daps", steps=100, ode_steps=12, iterations=1)
    assert wide == pytest.approx((1.35, 1.32), abs=0.05)


def test_dps_follows_its_recursion():
    sampler = exact("gaussian", "dps", steps=48, weight=0.7)
    sigmas = sampler.sigmas()
    mean, variance = float(sampler.base.centre.mean()), sigmas[0] ** 2
    for sigma, lower in pairwise(sigmas):
        shrink, step, kept = 0.1 / (0.1 + sigma**2), sigma**2 - lower**2, (lower / sigma) ** 2
        pull = 0.7 * step * shrink / 0.1
        slope = shrink + kept * (1 - shrink) - pull * shrink
        mean, variance = slope * mean + pull * Y[0], slope**2 * variance + kept * step
    drawn = sampler.sample(Y, 3000, np.random.default_rng(0))
    assert (drawn.mean(), drawn.var(0).mean()) == pytest.approx((mean, variance), rel=0.03)


def test_a_start_from_candidates_is_a_draw_of_the_noisy_posterior():
    """So with no guidance at all, a run from a low level gives the posterior."""
    assert on_mixture("dps", weight=0, steps=24, first_level=0.2, candidates=8000) < 0.05
    assert on_mixture("dps", weight=0, steps=24) > 0.3


class Wavy(mixture.Mixture):
    """Its likelihood has many modes, and one of them fits."""

    name, y_shape, noise = "wavy", (2,), cipbench.GaussianNoise(0.02)

    def forward(self, x):
        return torch.stack([(8 * x[:, 0]).sin(), 0.2 * x[:, 0]], 1)


def test_pilot_rounds_find_the_mode_and_leave_other_cases_alone():
    y, shares = Wavy().forward(torch.tensor([[1.2, 0.0]]))[0].numpy(), []
    for rounds in (0, 5):
        sampler = exact(Wavy, "mmps", steps=16, iterations=2, first_level=0.25, rounds=rounds)
        drawn = sampler.sample(y, 200, np.random.default_rng(0))
        shares.append(np.mean(np.abs(drawn[:, 0] - 1.2) < 0.05))
    assert shares[0] < 0.1 and shares[1] > 0.4
    sampler.sample(-y, 2, np.random.default_rng(1))
    assert np.array_equal(sampler.sample(y, 200, np.random.default_rng(0)), drawn)


def test_widening_is_a_factor_on_the_variance_of_the_noise():
    sampler, y, sigma = exact("gaussian", "mmps", widening=2.0), torch.tensor(Y), 0.3
    noise = 0.1 * (1 + (2 * sigma / sampler.base.scale) ** 2)
    precision = 1 / 0.1 + 1 / sigma**2 + 1 / noise
    found = sampler.conditioned(torch.zeros(1, 10), torch.tensor([sigma]), y)
    assert found.numpy() == pytest.approx(0.4 / noise / precision, rel=1e-4)
    z = sampler.data_step(y, 1, torch.Generator().manual_seed(0))(torch.zeros(4000, 10), sigma)
    variance = 1 / (1 / sigma**2 + 1 / noise)
    assert (z.mean(), z.var()) == pytest.approx((0.4 / noise * variance, variance), rel=0.05)


def test_a_sampler_that_diverges_fails_its_own_row():
    """Darcy's solver would take a NaN for bad input, and stop the whole command."""

    class Broken(DiffusionPrior):
        name = "broken"

        def denoise(self, x, sigma):
            return x * np.nan

    cipbench.register(Broken)
    assert "drew NaN" in smoke("darcy", "dps", {"method.prior": "broken"})["error"]


def test_the_data_step_is_exact_for_linear_physics_beyond_the_bounds():
    """Half of these fields lie below heat's bound of zero."""
    sampler, generator = exact("heat", "daps"), torch.Generator().manual_seed(0)
    H = Heat().forward(torch.eye(784, dtype=torch.float64).view(-1, 28, 28)).flatten(1)
    y, centre = torch.tensor(simulate(Heat(), 1).y[0]), torch.randn(28, 28, generator=generator)
    covariance = (H.T @ H + torch.eye(784) / 3**2).inverse()
    mean = covariance @ (H.T @ y.flatten() + centre.flatten() / 3**2)
    z = sampler.data_step(y.float(), 16, generator)(centre.expand(200, -1, -1), 3.0)
    strongest = torch.linalg.eigh(H.T @ H)[1][:, -10:]  # the directions that the data move
    errors = (
        (z.flatten(1) - mean) @ strongest / (strongest.T @ covariance @ strongest).diag() ** 0.5
    )
    assert errors.mean(0).abs().max() < 0.25 and float(errors.std()) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("iterations", [1, 3])
def test_mmps_agrees_with_azula(iterations):
    pytest.importorskip("azula")
    from azula_mmps import AzulaMmps

    ours, theirs = (exact("heat", one, iterations=iterations) for one in ("mmps", AzulaMmps))
    pairs, generator = simulate(Heat(), 4), torch.Generator().manual_seed(0)
    denoiser = theirs.denoiser(y := torch.tensor(pairs.y[0]).float())
    for t in torch.tensor([0.9, 0.7, 0.55]):
        sigma = denoiser.schedule(t)[1].view(1)
        x = torch.tensor(pairs.x).float() + sigma * torch.randn(4, 28, 28, generator=generator)
        plain, expected = ours.denoise(x, sigma), denoiser(x.flatten(1), t).mean.view(x.shape)
        assert (ours.conditioned(x, sigma, y) - expected).norm() < 1e-3 * (expected - plain).norm()


def test_heats_denoiser_is_the_weighted_mean_over_a_fine_grid_of_rectangles():
    shares = (np.arange(270) + 0.5) / 270
    a, b = (
        edge.ravel() for edge in 2 * np.pi * (0.2 * np.array(np.meshgrid(shares + 1, shares + 3)))
    )
    (g, repeats), f = np.unique(plateau(a, b), axis=0, return_counts=True), ramp(a, b)
    pool, sigmas = simulate(Heat(), 9).x, np.array([2.0, 6.0, 30.0])
    noisy = pool[:3] + sigmas[:, None, None] * np.random.default_rng(0).standard_normal((3, 28, 28))
    found = Heat().denoise(torch.tensor(noisy), torch.tensor(sigmas)).numpy()
    for x, sigma, ours in zip(noisy, sigmas, found, strict=True):
        logs = (g @ x @ f.T - np.outer(np.vecdot(g, g), np.vecdot(f, f)) / 2) / sigma**2
        weights = repeats[:, None] * np.exp(logs - logs.max())
        assert ours == pytest.approx(g.T @ weights @ f / weights.sum(), abs=1e-3)
    sharp = Heat().denoise(torch.tensor(pool).float(), torch.tensor([0.002]))
    assert np.abs(sharp.numpy() - pool).max() < 0.03


@pytest.mark.parametrize("factor", [1.0, 1.5, 0.6])
def test_check_tells_a_wrong_denoiser(factor):
    class Scaled(mixture.Mixture):
        def denoise(self, x, sigma):
            return super().denoise(x, factor * sigma)

    assert ("`denoise` is not the mean" in str(cipbench.check(problem=Scaled))) == (factor != 1)


def test_the_sde_solver_is_of_second_order():
    def error(steps):
        sigmas = np.geomspace(30, 0.02, steps).tolist()
        generator = torch.Generator().manual_seed(0)
        x = 30 * torch.randn(400_000, generator=generator)
        return abs(
            float(dpm_solver(lambda x, s: x / (1 + s**2), x, sigmas, None, generator).var()) - 1
        )

    assert error(32) < error(16) / 3 and error(96) < 0.015


def test_the_exact_prior_is_another_track_and_only_where_a_problem_has_one():
    record = smoke("gaussian", "mmps", {"method.prior": "exact-prior", "problem.cases": 2})
    assert record["track"] == "known-prior"
    counts, each = record["counts"]["sample"], 2 * 64 * 6
    assert counts["network_evaluations"] == counts["forward_solves"] == each
    assert counts["adjoint_solves"] == counts["tangent_solves"] == 2 * each
    with pytest.raises(cipbench.InputError, match="true denoiser"):
        plan("ct", "mmps", settings={"method.prior": "exact-prior"})


@pytest.mark.parametrize(
    ("problem", "options", "physical"),
    [
        ("heat", {}, True),
        ("ct", {}, True),
        ("helmholtz", {}, False),
        ("gaussian", {"examples": 200}, False),
    ],
)
def test_the_learned_prior_denoises_whole_fields_at_any_kind_of_level(problem, options, physical):
    settings = {f"method.{key}": value for key, value in ({"examples": 64} | options).items()}
    pairs = training_pairs(problem, 600 if problem == "heat" else 32, "smoke")
    prior = fit_in_memory(plan(problem, "diffusion-prior", settings=settings), pairs)
    x = prior.encode(true := torch.tensor(pairs.x[:3]))
    assert torch.allclose(prior.decode(x), true, rtol=1e-5, atol=1e-6)
    assert torch.allclose(x, true) == physical
    sigma = prior.scale
    expected = prior.denoise(x, sigma)
    assert expected.shape == x.shape
    for level in (torch.tensor(sigma), torch.full((3, *[1] * (x.ndim - 1)), sigma)):
        assert torch.allclose(prior.denoise(x, level), expected, atol=0.01 * sigma)
    assert (prior.denoise(x, 1e-6 * sigma) - x).abs().max() < 0.01 * sigma


def test_balance_weighs_a_level_by_its_usual_error_and_not_an_example_by_its_own():
    from cipbench_priors.model import _usual

    generator = torch.Generator().manual_seed(0)
    logs, own = 6 * torch.rand(4000, generator=generator), torch.rand(4000, generator=generator)
    ratios = _usual(2 * own * logs.exp(), logs, 0.0, 6.0) / logs.exp()
    assert ratios[(logs > 0.5) & (logs < 5.5)].numpy() == pytest.approx(1, abs=0.2)


def test_the_learned_prior_is_near_the_exact_one_in_the_same_units():
    fit = {"method.examples": 100_000, "method.width": 64, "method.depth": 1}
    cell = plan("gaussian", "diffusion-prior", settings=fit)
    prior, generator = fit_in_memory(cell, training_pairs("gaussian", 4000)), torch.Generator()
    for sigma in (0.1, 0.3, 1.0):
        x = (0.1 + sigma**2) ** 0.5 * torch.randn(500, 10, generator=generator)
        error = prior.decode(prior.denoise(prior.encode(x), sigma)) - x * 0.1 / (0.1 + sigma**2)
        assert error.std() < 0.03


def test_a_subspace_prior_of_format_1_keeps_the_levels_that_it_was_trained_with(tmp_path):
    then = {"method.examples": 2000, "method.sigma_data": 0.05, "method.sigma_min": 0.1}
    pairs = training_pairs("heat", 600, "smoke")
    old = fit_in_memory(plan("heat", "diffusion-prior", settings=then), pairs)
    weights = {
        re.sub(r"^([xy])\.", r"\1_code.", name.removeprefix("model.")): value.numpy()
        for name, value in old.pipeline.state_dict().items()
    }
    write_weights(tmp_path, weights)  # and no options
    (opened := plan("heat", "diffusion-prior").create(Meter())).load(tmp_path)
    x = torch.tensor(pairs.x[:2])
    assert torch.equal(opened.denoise(x, 0.1), old.denoise(x, 0.1))
    assert opened.sigma_range == old.sigma_range


def test_a_sampler_with_no_prior_is_refused():
    class Bare(GuidedSampler):
        name = "bare"

        def draw(self, y, count, generator): ...

    with pytest.raises(cipbench.InputError, match="builds_on"):
        plan("gaussian", Bare)


def test_an_outside_prior_may_have_units_of_its_own():
    class Tenfold(DiffusionPrior):
        name, scale = "tenfold", 10**0.5

        def denoise(self, x, sigma):
            return x * 10 / (10 + sigma**2)

        def encode(self, x):
            return 10 * x

        def decode(self, x):
            return x / 10

    cipbench.register(Tenfold)
    cell = plan("gaussian", "mmps", "cpu", {"method.prior": "tenfold"})
    sampler = cell.create(Meter(), base=cell.base.create(Meter()))
    drawn = sampler.sample(Y, 2000, np.random.default_rng(0))
    assert (drawn.mean(), drawn.var(0).mean()) == pytest.approx((0.2, 0.05), rel=0.05)
