"""For sharp posteriors under Gaussian noise: find the mode, and start from the curvature there."""

from functools import lru_cache

import numpy as np
from scipy.optimize import least_squares

from cipbench.interfaces.latents import Latents
from cipbench.mcmc.mixture import Mixture
from cipbench.mcmc.rejection import until_enough

CANDIDATES, FEWEST_STARTS, MOST_STARTS = 1024, 3, 32
SAME_MODE = 10.0  # in chi-square
WIDER = 1.5  # than the curvature says, so that tempering also meets the modes next door
STEP = 1e-4  # of finite differences, in prior standard deviations


def laplace(latents: Latents, y: np.ndarray, rng: np.random.Generator) -> Mixture:
    """The curvature at the best mode found.

    Least squares starts from the draws of the prior that fit best. It restarts until the best
    mode passes a chi-square test and has been reached twice.
    """
    candidates = latents.sample_prior(CANDIDATES, rng)
    centre, sd = candidates.mean(0), candidates.std(0)
    low, high, size = (latents.low - centre) / sd, (latents.high - centre) / sd, len(sd)

    @lru_cache(maxsize=1)
    def linearise(point: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Residuals and their Jacobian, from one batch. A Gaussian stands in for the prior."""
        t = np.array(point)
        steps = np.where(t + STEP < high, STEP, -STEP)
        points = np.vstack([t, t + np.diag(steps)])
        values = np.hstack([latents.residuals(centre + sd * points, y), points])
        return values[0], (values[1:] - values[0]).T / steps

    fits = []
    for start in candidates[np.argsort(-latents.log_likelihood(candidates, y))[:MOST_STARTS]]:
        fits.append(
            least_squares(
                lambda t: linearise(tuple(t))[0],
                (start - centre) / sd,
                lambda t: linearise(tuple(t))[1],
                bounds=(low, high),
                ftol=1e-5,
                max_nfev=60,
            )
        )
        fits.sort(key=lambda fit: fit.cost)
        misfit = fits[0].fun[:-size]
        plausible = misfit @ misfit < len(misfit) + 5 * np.sqrt(2 * len(misfit))
        if (
            plausible
            and len(fits) >= FEWEST_STARTS
            and 2 * (fits[1].cost - fits[0].cost) < SAME_MODE
        ):
            break
    factor = WIDER * sd[:, None] * np.linalg.cholesky(np.linalg.inv(fits[0].jac.T @ fits[0].jac))
    return Mixture(np.ones(1), (centre + sd * fits[0].x)[None], factor[None])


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
