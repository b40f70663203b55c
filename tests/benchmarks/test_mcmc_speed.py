import time

import emcee
import numpy as np
import pytest

from cipbench.mcmc.chains import Chains
from cipbench.mcmc.options import McmcOptions
from cipbench.mcmc.sampler import explore
from cipbench.mcmc.trace import Trace
from cipbench_heat import Heat
from helpers import simulate

EVALUATIONS = 400_000
MOVES = {"stretch": emcee.moves.StretchMove, "differential evolution": emcee.moves.DEMove}


def emcee_rate(y, walkers, move, rng):
    """Effective draws a second, by the same estimator. Its burn-in is not charged."""
    latents = Heat.latents

    def density(z):
        return Chains.at(z, latents, y).log_density()

    sampler = emcee.EnsembleSampler(walkers, 4, density, moves=move(), vectorize=True)
    state = sampler.run_mcmc(latents.sample_prior(walkers, rng), 300)
    sampler.reset()
    started = time.perf_counter()
    sampler.run_mcmc(state, EVALUATIONS // walkers)
    seconds = time.perf_counter() - started
    return Trace(sampler.get_chain(thin=4)).effective / seconds


@pytest.mark.parametrize("move", MOVES)
def test_against_emcee(benchmark, move):
    """Ours is charged for everything: tempering, warm-up and diagnostics."""
    measurements, rng = simulate(Heat(), 4).y, np.random.default_rng(0)

    def ours():
        return [explore(Heat.latents, y, McmcOptions(), 1024, rng).effective for y in measurements]

    effective = benchmark.pedantic(ours, rounds=3, warmup_rounds=1)
    rate = sum(effective) / benchmark.stats["median"]
    theirs = max(
        np.mean([emcee_rate(y, walkers, MOVES[move], rng) for y in measurements])
        for walkers in (64, 256, 1024)
    )
    benchmark.extra_info |= {"emcee's move": move, "emcee": theirs, "mcmc": rate}
    benchmark.extra_info["ratio"] = rate / theirs
