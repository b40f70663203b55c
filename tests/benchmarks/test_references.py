"""References: what they cost, their engines against peers, and what the ranking score sees."""

import time

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import splu
from scipy.stats import kstest

import cipbench
import darcy_lu
from cipbench.interfaces.score import Reference
from cipbench.mcmc.options import McmcOptions
from cipbench.mcmc.sampler import explore
from cipbench.mcmc.trace import Trace
from cipbench.references.stored import chains_of
from cipbench.runs.machine import Machine
from cipbench.runs.plan import plan_task
from cipbench.scores.built_in import Distribution
from cipbench_darcy import Darcy
from helmholtz_lu import TUNED
from helpers import simulate
from timing import seconds

DRAWS = 128
FAULTS = {
    "shuffled": lambda x, mean, rng: rng.permuted(x, axis=0),
    "collapsed": lambda x, mean, rng: 0 * x + mean,
    "blurred": lambda x, mean, rng: gaussian_filter(x, (0, 0.5, 0.5)),
    "20% narrow": lambda x, mean, rng: mean + 0.8 * (x - mean),
    "25% wide": lambda x, mean, rng: mean + 1.25 * (x - mean),
}


@pytest.mark.parametrize("name", ["heat", "helmholtz", "ct"])
def test_faults(benchmark, name):
    """Each fault is made from other draws than the exact row's."""
    Machine.detect("cpu")
    problem, rng = plan_task(name, "cpu", {}).problem, np.random.default_rng(0)
    pairs = simulate(problem, problem.options.cases, "test")

    def excesses(x, y):
        posterior = problem.reference(y)
        exact = Reference(np.float32(posterior.yardstick(DRAWS, rng)), *posterior.moments())
        own, others = np.split(posterior.sample(2 * DRAWS, rng), 2)
        rows = own, *(fault(others, exact.mean, rng) for fault in FAULTS.values())
        cases = (cipbench.Case(problem, np.float32(row), x, y, exact, None, rng) for row in rows)
        return [Distribution().values(case)["excess_crps"] for case in cases]

    values = np.array(
        benchmark.pedantic(lambda: list(map(excesses, np.float32(pairs.x), np.float32(pairs.y))))
    )
    gaps = values[:, 1:] - values[:, :1]
    behind = gaps.mean(0) / gaps.std(0, ddof=1) * len(gaps) ** 0.5
    benchmark.extra_info |= {"problem": name, "exact": f"{values[:, 0].mean():.4f}"}
    for fault, value, errors in zip(FAULTS, values[:, 1:].mean(0), behind, strict=True):
        benchmark.extra_info[fault] = f"{value:.3f} ({errors:.0f})"


@pytest.mark.parametrize("count", [1, 16, 2560])
def test_darcy_against_splu(benchmark, count):
    problem = Darcy()
    x = simulate(problem, count).x
    benchmark.pedantic(problem.forward, (torch.tensor(x),), rounds=10, warmup_rounds=1)
    ours, systems = benchmark.stats["median"] / count, map(darcy_lu.system, x[:10])
    theirs = np.median([seconds(lambda a=a, b=b: splu(a, **TUNED).solve(b)) for a, b in systems])
    benchmark.extra_info |= {"fields in the batch": count, "ms a solve": 1e3 * ours}
    benchmark.extra_info["speed over tuned splu"] = theirs / ours


def test_certify_darcy(benchmark):
    cases = benchmark.pedantic(cipbench.certify, ("darcy",), {"output": "out", "device": "cpu"})
    problem, ranks = Darcy(), []
    for index, truth in enumerate(simulate(problem, len(cases), "test").latents):
        chains = chains_of(problem, np.load(f"out/test-{index:02}.npz"))
        ranks.append((chains < truth).mean((0, 1)).reshape(32, 32)[:4, :4])
    benchmark.extra_info |= {
        "certified": f"{sum(case['certified'] for case in cases)} of {len(cases)}",
        "largest R-hat": f"{max(case['rhat'] for case in cases):.4f}",
        "fewest effective draws": min(case["ess"] for case in cases),
        "s a case": np.mean([case["seconds"] for case in cases]),
        "at most": max(case["seconds"] for case in cases),
        "p of uniform ranks": kstest(np.ravel(ranks), "uniform").pvalue,
    }


def test_against_nuts(benchmark):
    """Ours is charged for everything. Pyro's NUTS is not charged for its warm-up."""
    import pyro
    from pyro.infer import MCMC, NUTS

    Machine.detect("cpu")
    problem, rng = Darcy(), np.random.default_rng(0)
    pairs, ticks = simulate(problem, 1), []
    trace = benchmark.pedantic(explore, (problem.latents, pairs.y[0], McmcOptions(), 400, rng))
    y, start = torch.tensor(pairs.y[0]), {"z": torch.tensor(trace.z[-1, 0])}
    pyro.set_rng_seed(0)
    kernel = NUTS(
        potential_fn=lambda at: -problem.latents.log_density(at["z"][None], y)[0],
        adapt_mass_matrix=False,
    )
    chain = MCMC(
        kernel,
        150,
        30,
        start,
        hook_fn=lambda *_: ticks.append(time.perf_counter()),
        disable_progbar=True,
    )
    chain.run()
    theirs = Trace(chain.get_samples()["z"].numpy()[:, None])
    for name, pick in (("worst", np.min), ("median", np.median)):
        rates = (
            pick(trace.diagnostics[1]) / benchmark.stats["min"],
            pick(theirs.diagnostics[1]) / (ticks[-1] - ticks[29]),
        )
        benchmark.extra_info |= {
            f"mcmc, {name}": rates[0],
            f"NUTS, {name}": rates[1],
            f"ratio, {name}": rates[0] / rates[1],
        }
