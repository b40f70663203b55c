"""Adaptive importance sampling from the Laplace fit (Cornuet et al. 2012), for a sharp posterior.

Each round draws from a mixture that is fitted to all the weighted points so far, and no point is
thrown away. Independence Metropolis chains through those points cost no further solve, and let the
result be judged by R-hat like any other: a few heavy weights make a chain stick.
"""

import numpy as np
from scipy.special import logsumexp

from cipbench.interfaces.latents import Latents
from cipbench.mcmc.chains import Chains, metropolis
from cipbench.mcmc.mixture import Mixture
from cipbench.mcmc.options import McmcOptions
from cipbench.mcmc.trace import Trace

CHAINS = 4
FROM_START = 0.1  # of each round, so that no mode of the Laplace fit is ever lost
FITTED_POINTS = 4096
LOW = 0.02  # an effective share of the points that is not worth going on with


def importance(
    latents: Latents,
    y: np.ndarray,
    start: Mixture,
    options: McmcOptions,
    effective: float,
    rng: np.random.Generator,
    truth: np.ndarray | None = None,
) -> Trace | None:
    """A converged trace, or None if the mixture cannot match the posterior."""
    size, mixture = options.population, start
    proposals: list[tuple[Mixture, int]] = []
    pool = Chains.at(np.empty((0, len(latents.low))) if truth is None else truth[None], latents, y)
    for number in range(options.rounds):
        kept = int(FROM_START * size)
        proposals += [(start, kept), (mixture, size - kept)]
        z = np.concatenate([one.sample(count, rng) for one, count in proposals[-2:]])
        drawn = Chains.at(z, latents, y)
        pool = Chains.join([pool, drawn[drawn.log_density() > -np.inf]])
        spread = [np.log(count) + one.log_density(pool.z) for one, count in proposals]
        logs = pool.log_density() - logsumexp(spread, 0)
        own = slice(truth is not None, None)
        if len(logs[own]) < 4 * CHAINS:
            return None
        worth = _worth(logs[own])
        if worth >= effective and (trace := _chains(pool.z, logs, own, rng)).converged(effective):
            return trace
        if number >= options.rounds // 2 and worth < LOW * len(logs):
            break
        mixture = _refitted(pool.z[own], logs[own], options.components, rng)
    return None


def _worth(logs: np.ndarray) -> float:
    """Kish's effective number of points."""
    return float(np.exp(2 * logsumexp(logs) - logsumexp(2 * logs)))


def _refitted(
    z: np.ndarray, logs: np.ndarray, components: int, rng: np.random.Generator
) -> Mixture:
    """Weights are flattened until enough points count to shape a covariance."""
    while (worth := _worth(logs)) < min(8 * z.shape[1], len(z) / 2):
        logs = 0.8 * logs
    points = rng.choice(z, FITTED_POINTS, p=np.exp(logs - logsumexp(logs)))
    return Mixture.fit(points, components, worth, rng)


def _chains(z: np.ndarray, logs: np.ndarray, own: slice, rng: np.random.Generator) -> Trace:
    """The last one starts at any point that is not their `own`."""
    order = rng.permutation(np.arange(len(z))[own])
    order = order[: len(order) // CHAINS * CHAINS]
    order[CHAINS - 1] = 0 if own.start else order[CHAINS - 1]
    visited = order[metropolis(logs[order], CHAINS, rng)]
    return Trace(z[visited[len(visited) // 32 :]])
