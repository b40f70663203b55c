"""For sharp posteriors under Gaussian noise: find the mode, and start from the curvature there."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product

import numpy as np
from scipy.optimize import OptimizeResult, least_squares

from cipbench.interfaces.latents import Latents
from cipbench.mcmc.mixture import Mixture
from cipbench.mcmc.options import McmcOptions
from cipbench.mcmc.rejection import until_enough

CANDIDATES, FEWEST_STARTS, MOST_STARTS = 1024, 3, 32
FIRM = 0.02  # a posterior sd, as a share of the prior's
SAME_MODE, RIVAL_MODE = 10.0, 20.0  # in chi-square above the best
STEP = 1e-3  # of finite differences, in prior standard deviations


def laplace(
    latents: Latents, y: np.ndarray, options: McmcOptions, rng: np.random.Generator
) -> Mixture:
    """The curvature at the best modes found, widened so that tempering meets the modes next door.

    Least squares starts from the draws of the prior that fit best. It restarts until the best
    mode passes a chi-square test and has been reached twice.
    """
    candidates = latents.sample_prior(CANDIDATES, rng)
    centre, sd = candidates.mean(0), candidates.std(0)
    low, high, size = (latents.low - centre) / sd, (latents.high - centre) / sd, len(sd)
    step = np.maximum(STEP, latents.resolution / sd)

    def minimise(residuals: Callable[[np.ndarray], np.ndarray], t: np.ndarray) -> OptimizeResult:
        @lru_cache(maxsize=1)
        def linearise(point: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
            """Residuals and their Jacobian, from one batch. A Gaussian stands in for the prior."""
            steps = np.where(point + step < high, step, -step)
            points = np.vstack([point, point + np.diag(steps)])
            values = np.hstack([residuals(centre + sd * points), points])
            return values[0], (values[1:] - values[0]).T / steps

        return least_squares(
            lambda t: linearise(tuple(t))[0],
            t,
            lambda t: linearise(tuple(t))[1],
            bounds=(low, high),
            ftol=1e-5,
            max_nfev=60,
        )

    fits, blurred = [], latents.blurred_residuals(y)
    for start in candidates[np.argsort(-latents.log_likelihood(candidates, y))[:MOST_STARTS]]:
        t = (start - centre) / sd
        for residuals in blurred:
            t = minimise(residuals, t).x
        fits.append(minimise(partial(latents.residuals, y=y), t))
        fits.sort(key=lambda fit: fit.cost)
        misfit = fits[0].fun[:-size]
        plausible = misfit @ misfit < len(misfit) + 5 * np.sqrt(2 * len(misfit))
        if (
            plausible
            and len(fits) >= FEWEST_STARTS
            and 2 * (fits[1].cost - fits[0].cost) < SAME_MODE
        ):
            break
    if options.other_modes:
        # Another mode can be too small for any start, but it lies along a valley. So hold each
        # loosely known parameter far to one side while the others follow, and then let it go.
        best, exact = fits[0], partial(latents.residuals, y=y)
        loose = np.linalg.inv(best.jac.T @ best.jac).diagonal() > FIRM**2
        for index, side in product(np.flatnonzero(loose).tolist(), (-1, 1)):
            t = np.where(np.arange(size) == index, side, best.x).clip(low, high)

            def held(z: np.ndarray, index: int = index, side: int = side) -> np.ndarray:
                return np.c_[exact(z), ((z - centre) / sd - side)[:, index] / FIRM]

            fits.append(minimise(exact, minimise(held, t).x))
        fits.sort(key=lambda fit: fit.cost)
    modes: list[OptimizeResult] = []
    for fit in fits:
        new = all(np.linalg.norm(mode.jac @ (fit.x - mode.x)) > 3 for mode in modes)
        if new and 2 * (fit.cost - fits[0].cost) < RIVAL_MODE:
            modes.append(fit)
    slopes = np.array([mode.jac[:-size] for mode in modes]) / options.widening
    factors = sd[:, None] * np.linalg.cholesky(np.linalg.inv(slopes.mT @ slopes + np.eye(size)))
    places = centre + sd * np.array([mode.x for mode in modes])
    return Mixture(np.full(len(modes), 1 / len(modes)), places, factors)


class Rebased(Latents):
    """The same posterior, written as `start` times a likelihood, so that tempering begins there."""

    def __init__(self, latents: Latents, start: Mixture) -> None:
        self.low, self.high, self._latents, self._start = latents.low, latents.high, latents, start

    def sample_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        def propose(size: int) -> np.ndarray:
            z = self._start.sample(size, rng)
            return z[self._latents.log_prior(z) > -np.inf]

        return until_enough(propose, count)

    def log_prior(self, z: np.ndarray) -> np.ndarray:
        return np.where(self._latents.log_prior(z) > -np.inf, self._start.log_density(z), -np.inf)

    def log_likelihood(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        density = self._latents.log_prior(z) + self._latents.log_likelihood(z, y)
        return density - self._start.log_density(z)
