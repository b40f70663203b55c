"""Carries a population from the prior to the posterior (Del Moral et al. 2006).

Every mode that the prior's draws can see is found, with about its right weight.
"""

import numpy as np
from scipy.optimize import brentq

from cipbench.interfaces.latents import Latents
from cipbench.mcmc.chains import Chains, Moves
from cipbench.mcmc.mixture import Mixture
from cipbench.support.errors import RunError

KEPT_SHARE = 0.4  # of the effective population, at each rise in beta
MAX_STAGES = 500


def temper(
    latents: Latents, y: np.ndarray, size: int, components: int, rng: np.random.Generator
) -> Chains:
    """A population from about the posterior."""
    population, beta = _possible_draws(latents, y, size, rng), 0.0
    for _ in range(MAX_STAGES):
        gains = population.log_likelihood - population.log_likelihood.max()
        previous, beta = beta, _next_beta(gains, beta)
        weights = np.cumsum(np.exp((beta - previous) * gains))
        places = (rng.random() + np.arange(size)) / size * weights[-1]
        population = population[np.searchsorted(weights, places)]
        moves = Moves(latents, y, Mixture.fit(population.z, components, size, rng), beta)
        population = moves.walk(moves.jump(population, 3, rng), rng)
        if beta == 1:
            return population
    raise RunError(f"Tempering reached only beta = {beta:.3g} in {MAX_STAGES} stages.")


def _possible_draws(latents: Latents, y: np.ndarray, size: int, rng: np.random.Generator) -> Chains:
    """Draws from the prior that could have given y. Where few can, it takes many rounds."""
    found = []
    for _ in range(MAX_STAGES):
        draws = Chains.at(latents.sample_prior(size, rng), latents, y)
        if np.isnan(draws.log_likelihood).any():
            raise RunError("The log likelihood is NaN for some draws from the prior.")
        found.append(draws[draws.log_likelihood > -np.inf])
        if sum(len(group.z) for group in found) >= size / 2:
            break
    population = Chains.join(found)
    if len(population.z) < 16:
        raise RunError("Almost no draw from the prior could have given this measurement.")
    return population


def _next_beta(gains: np.ndarray, beta: float) -> float:
    def excess(log_rise: float) -> float:
        weights = np.exp(np.exp(log_rise) * gains)
        return weights.mean() ** 2 / np.mean(weights**2) - KEPT_SHARE

    most = np.log(1 - beta)
    return (
        1.0 if excess(most) >= 0 else min(beta + np.exp(brentq(excess, -200, most, xtol=0.01)), 1.0)
    )
