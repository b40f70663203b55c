"""A mixture of Student t distributions fitted to a population, to propose from."""

from dataclasses import dataclass
from typing import Self

import numpy as np

FREEDOM = 8.0  # tails heavier than the target's keep a chain from sticking in them
ROUNDS = 12


@dataclass(frozen=True)
class Mixture:
    weights: np.ndarray  # (component,)
    means: np.ndarray  # (component, parameter)
    factors: np.ndarray  # (component, parameter, parameter), Cholesky
    whitening: np.ndarray  # their inverses

    @classmethod
    def fit(cls, points: np.ndarray, components: int, rng: np.random.Generator) -> Self:
        """Expectation-maximisation, from random points as centres."""
        count, size = points.shape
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
            mixture = cls(weights, centre + sd * means, factors, np.linalg.inv(factors))
            logs = mixture._log_components(points)
            shares = np.exp(logs - logs.max(0))
            shares /= shares.sum(0)
        return mixture

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        steps = rng.standard_normal((count, self.means.shape[1]))
        steps *= np.sqrt(FREEDOM / rng.chisquare(FREEDOM, (count, 1)))
        return self.means[chosen] + np.einsum("nij,nj->ni", self.factors[chosen], steps)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        logs = self._log_components(points)
        largest = logs.max(0)
        return largest + np.log(np.exp(logs - largest).sum(0))

    def _log_components(self, points: np.ndarray) -> np.ndarray:
        white = self.whitening @ (points.T - self.means[:, :, None])
        radii = np.einsum("kin,kin->kn", white, white)
        heights = np.log(self.weights) + np.log(self.whitening.diagonal(0, 1, 2)).sum(1)
        return heights[:, None] - (FREEDOM + points.shape[1]) / 2 * np.log(1 + radii / FREEDOM)
