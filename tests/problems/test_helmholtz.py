import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from scipy.optimize import least_squares
from scipy.stats import kstest, truncnorm

import cipbench
from cipbench import Cases, InputError
from cipbench.mcmc.trace import Trace
from cipbench.pde import blocks, solver
from cipbench.references.stored import chains_of
from cipbench.support.errors import RunError
from cipbench_helmholtz import REFERENCES as FOLDER
from cipbench_helmholtz import Helmholtz, grid
from helmholtz_lu import solve_by_lu
from helpers import COMMAND, DATA, plan, simulate

solve = partial(solver.solve, grid.WAVE)
CHECK = np.load(DATA / "helmholtz_cases.npz")
LATENTS = Helmholtz.latents
REFERENCES = sorted(FOLDER.glob("*.npz"))


def errors(ours, theirs):
    return [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(ours, theirs, strict=True)]


def test_forward_map_against_the_full_grid():
    assert max(errors(solve(CHECK["x"]), CHECK["y_clean"])) < 5e-3
    assert errors([solve_by_lu(CHECK["x"][0], graded=False)], CHECK["y_clean"][:1])[0] < 1e-5


def test_forward_map_against_lu_for_prior_draws_and_rough_fields():
    rng = np.random.default_rng(0)
    rough = np.exp(rng.uniform(np.log(0.1), np.log(250), (5, 64, 64)))
    x = np.concatenate([LATENTS.fields(LATENTS.sample_prior(200, rng)), rough])
    assert max(errors(solve(x), [solve_by_lu(one) for one in x])) < 1e-6


def test_block_elimination_and_its_adjoint_against_the_devito_path(monkeypatch):
    monkeypatch.setattr(blocks, "CHUNK_VALUES", 2**21)
    rng = np.random.default_rng(0)
    rough = np.exp(rng.uniform(np.log(0.1), np.log(250), (2, 64, 64)))
    x = torch.tensor(np.concatenate([LATENTS.fields(LATENTS.sample_prior(3, rng)), rough]))
    weights = torch.tensor(1e-50 * rng.normal(size=(5, 2, 64, 64)))
    both = (
        torch.autograd.functional.vjp(f, x, weights)
        for f in (partial(blocks.solve, grid.WAVE), grid.WAVE.solve)
    )
    for ours, devitos in zip(*both, strict=True):
        assert max(errors(ours, devitos)) < 1e-6
    x[1, 5, 5] = 0
    assert blocks.solve(grid.WAVE, x[:2].float()).isnan().all((1, 2, 3)).tolist() == [False, True]


@pytest.mark.parametrize("where", [np.s_[:, :, :], np.s_[:, 0], np.s_[:, :, 0], np.s_[:, :, -1]])
def test_gradient_against_finite_differences(where):
    problem, rng = Helmholtz(), np.random.default_rng(0)
    x, y = (
        torch.tensor(CHECK["x"]).double().requires_grad_(),
        torch.tensor(CHECK["y_clean"][0]) + 0.1,
    )
    step = torch.zeros_like(x)
    step[where] = (1e-4 * x.detach() * torch.tensor(rng.normal(size=x.shape)))[where]
    problem.log_likelihood(x, y).sum().backward()
    with torch.no_grad():
        change = (problem.log_likelihood(x + step, y) - problem.log_likelihood(x - step, y)) / 2
    assert (x.grad * step).sum((1, 2)).numpy() == pytest.approx(change.numpy(), rel=1e-3)


def test_the_phantom_can_draw_the_independently_made_fields():
    candidates = LATENTS.sample_prior(3000, np.random.default_rng(0))
    drawn = np.log(LATENTS.fields(candidates))
    for target in np.log(CHECK["x"][:3]):

        def misfit(z, target=target):
            return (np.log(LATENTS.fields(z[None])[0]) - target).ravel()

        starts = candidates[np.argsort(((drawn - target) ** 2).sum((1, 2)))[:3]]
        # Two of these fields have parameters outside the prior, so the search goes beyond it.
        span = LATENTS.high - LATENTS.low
        box = {
            "bounds": (np.minimum(LATENTS.low / 4, LATENTS.low), LATENTS.high + 4 * span),
            "x_scale": span,
        }
        assert min(abs(least_squares(misfit, start, **box).fun).max() for start in starts) < 1e-3


def test_moduli_are_drawn_from_the_density_that_mcmc_sees():
    z = LATENTS.sample_prior(5000, np.random.default_rng(0))
    lamina = truncnorm((0.1 - 73.1) / 46.9, 73.1 / 46.9, 73.1, 46.9)
    assert kstest(z[:, -1], lamina.cdf).pvalue > 0.01
    z[:, :-1] = z[0, :-1]
    assert np.ptp(LATENTS.log_prior(z) - lamina.logpdf(z[:, -1])) < 1e-9


@pytest.mark.parametrize("value", [np.nan, 0, -1, np.inf])
def test_a_bad_modulus_is_named_and_the_next_solve_is_right(value):
    before, x = solve(CHECK["x"]), CHECK["x"].copy()
    x[2, 3, 4] = value
    with pytest.raises(InputError, match=r"positive and finite.*field 2 has .* at \(3, 4\)"):
        solve(x)
    assert np.array_equal(solve(CHECK["x"]), before)


def test_threads_change_no_number_and_the_caller_keeps_its_denormals(monkeypatch):
    x = simulate(Helmholtz(), 40).x
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(solver.torch, "get_num_threads", lambda threads=threads: threads)
        results.append(solve(x))
    assert np.array_equal(*results)
    assert np.float32(1e-30) * np.float32(1e-10) > 0
    assert grid.WAVE.heights.sum() == 192 and grid.WAVE.widths.sum() == 159


def test_without_a_compiler_the_message_says_so(tmp_path):
    line = "export --problem helmholtz --preset smoke --output a.npz"
    env = {"PATH": str(tmp_path), "TMPDIR": str(tmp_path)}
    result = subprocess.run([*COMMAND, *line.split()], env=env, capture_output=True, text=True)
    assert (result.returncode, "needs a working C compiler" in result.stderr) == (2, True)
    assert "Traceback" not in result.stderr


def test_copied_pairs_are_trained_on_without_devito():
    cipbench.export("helmholtz", preset="smoke")
    shutil.copytree(".cipbench/data", "elsewhere/data")
    script = """
import sys; sys.modules["devito"] = None
import cipbench
[record] = cipbench.run("helmholtz", "gaussian", preset="smoke", store="elsewhere")
assert (record["status"], record["checks"]["misfit"]) == ("ok", "not run"), record["error"]
assert record["metrics"]["std_error"] > 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_shipped_references_are_certified_current_and_calibrated():
    ranks = []
    for path in REFERENCES:
        pairs, stored = (
            Helmholtz().simulate(Cases(path.stem[:-3], [int(path.stem[-2:])])),
            np.load(path),
        )
        assert Helmholtz().reference(np.float32(pairs.y[0])) is not None  # raises if stale
        assert stored["rhat"] < 1.01 and stored["effective"] >= 400
        chains = chains_of(Helmholtz(), stored)
        assert Trace(chains.swapaxes(0, 1)).effective >= 400
        ranks.append((chains < pairs.latents[0]).mean((0, 1)))
    assert len(ranks) == 64 + 8
    assert min(kstest(column, "uniform").pvalue for column in np.transpose(ranks)) > 0.01 / 15


@pytest.mark.parametrize("change", ["version", "physics"])
def test_a_stale_reference_is_refused(change, monkeypatch):
    y = np.float32(simulate(Helmholtz(), 1, "test").y[0])
    if change == "version":
        monkeypatch.setattr(Helmholtz, "version", 0)
    else:
        monkeypatch.setattr(solver, "solve", lambda _, x: 1.001 * solve(x))
    with pytest.raises(RunError, match="stale"):
        Helmholtz().reference(y)
    assert Helmholtz().reference(y + 0.01) is None


def test_mcmc_fits_the_data_as_well_as_the_truth_does():
    problem = Helmholtz()
    pairs = simulate(problem, 2)
    draws = cipbench.sample("helmholtz", "mcmc", pairs.y, 8, preset="smoke")
    for x, y, drawn in zip(pairs.x, pairs.y, draws, strict=True):
        truth, *fits = problem.log_likelihood(torch.tensor(np.r_[x[None], drawn]), torch.tensor(y))
        assert np.mean(fits) > truth - 15  # draws from the prior miss by tens of thousands


def test_the_paper_presets_are_tables_a1_and_a2():
    cell, gan = (
        plan("helmholtz", "csgm-ncsn", "paper"),
        plan("helmholtz", "cgan", "paper").fit_options,
    )
    fit, sample = cell.fit_options, cell.sample_options
    assert (fit.size, fit.width, fit.levels, fit.sigma_max, fit.sigma_min) == (
        "small",
        128,
        256,
        50,
        1e-2,
    )
    assert (fit.learning_rate, fit.batch, fit.examples / fit.batch) == (1e-4, 128, 3e5)
    assert (sample.steps, sample.step_size) == (5, 5.7e-6)
    assert (gan.latent_size, gan.penalty, gan.batch, gan.activation) == (50, 0.1, 100, "elu")
    assert (gan.critic_steps, gan.examples / 12_000, gan.learning_rate) == (4, 2000, 1e-4)
