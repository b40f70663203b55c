"""A mixture of Student t distributions fitted to a population, to propose from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

FREEDOM = 8.0  # tails heavier than the target's keep a chain from sticking in them
ROUNDS = 12


@dataclass(frozen=True)
class Mixture:
    weights: np.ndarray  # (component,)
    means: np.ndarray  # (component, parameter)
    factors: np.ndarray  # (component, parameter, parameter), Cholesky

    @cached_property
    def whitening(self) -> np.ndarray:
        return np.linalg.inv(self.factors)

    @classmethod
    def fit(
        cls, points: np.ndarray, components: int, effective: float, rng: np.random.Generator
    ) -> Self:
        """Expectation-maximisation, from random points as centres.

        The points are worth `effective` independent ones, and too many components would fit noise.
        """
        count, size = points.shape
        components = min(components, max(int(effective / (size + 2) ** 2), 1))
        centre, sd = points.mean(0), points.std(0) + 1e-300
        unit = (points - centre) / sd
        seeds = unit[rng.choice(count, components, replace=False)]
        nearest = (seeds @ unit.T - np.vecdot(seeds, seeds)[:, None] / 2).argmax(0)
        shares = (nearest == np.arange(components)[:, None]) + 1e-12
        products = (unit[:, :, None] * unit[:, None, :]).reshape(count, -1)
        for _ in range(ROUNDS):
            masses = shares.sum(1) + 1e-12
            means = shares @ unit / masses[:, None]
            covariances = (shares @ products / masses[:, None]).reshape(-1, size, size)
            covariances -= means[:, :, None] * means[:, None, :]
            # A few imaginary points at the pooled covariance keep small components sound.
            pooled = np.tensordot(masses / count, covariances, 1) + 1e-10 * np.eye(size)
            pull = (size / (masses + size))[:, None, None]
            factors = sd[:, None] * np.linalg.cholesky(covariances + pull * (pooled - covariances))
            weights = (masses + size) / (masses + size).sum()
            mixture = cls(weights, centre + sd * means, factors)
            logs = mixture._log_components(mixture._radii(points))
            shares = np.exp(logs - logs.max(0))
            shares /= shares.sum(0)
        return mixture

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        steps = rng.standard_normal((count, self.means.shape[1]))
        steps *= np.sqrt(FREEDOM / rng.chisquare(FREEDOM, (count, 1)))
        return self.means[chosen] + np.matvec(self.factors[chosen], steps)

    def nudge(
        self, points: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A Crank-Nicolson step that leaves the mixture unchanged. `lengths` run from 0 to 1.

        A t is a Gaussian of random scale: draw each point's component and scale, and step in that.
        """
        count, size = points.shape
        radii = self._radii(points)
        chosen = (self._log_components(radii) + rng.gumbel(size=radii.shape)).argmax(0)
        scales = (FREEDOM + radii[chosen, np.arange(count)]) / rng.chisquare(FREEDOM + size, count)
        noise = np.matvec(self.factors[chosen], rng.standard_normal(points.shape))
        kept = np.sqrt(1 - lengths**2)[:, None] * (points - self.means[chosen])
        return self.means[chosen] + kept + (lengths * np.sqrt(scales))[:, None] * noise

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        logs = self._log_components(self._radii(points))
        largest = logs.max(0)
        return largest + np.log(np.exp(logs - largest).sum(0))

    def _radii(self, points: np.ndarray) -> np.ndarray:
        """Squared and whitened, (component, point)."""
        white = self.whitening @ (points.T - self.means[:, :, None])
        return np.einsum("kin,kin->kn", white, white)

    def _log_components(self, radii: np.ndarray) -> np.ndarray:
        heights = np.log(self.weights) + np.log(self.whitening.diagonal(0, 1, 2)).sum(1)
        return heights[:, None] - (FREEDOM + self.means.shape[1]) / 2 * np.log(1 + radii / FREEDOM)
