"""The few parameters behind a field, and their density."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np


class Latents(ABC):
    """Parameters z of shape (batch, parameter). The prior is uniform unless overridden."""

    low: np.ndarray
    high: np.ndarray
    least_squares = False
    """Set this, and write `residuals`, where the posterior is too sharp to reach from the prior."""
    rivals, widening = False, 1.5
    """Whether least squares should look for further modes, and how many times wider than each
    mode's curvature it is searched."""

    def sample_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self.low, self.high, (count, len(self.low)))

    def sample_each(self, rngs: Sequence[np.random.Generator]) -> np.ndarray:
        """One draw of the prior from each case's own generator."""
        return np.concatenate([self.sample_prior(1, rng) for rng in rngs])

    def log_prior(self, z: np.ndarray) -> np.ndarray:
        """Up to a constant; minus infinity outside the bounds."""
        return np.where(((z >= self.low) & (z <= self.high)).all(1), 0.0, -np.inf)

    @abstractmethod
    def log_likelihood(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For one measurement, up to a constant. Only asked for z inside the bounds."""

    def residuals(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(batch, value), standard normal at the truth: the log likelihood is -|r|^2 / 2."""
        raise NotImplementedError

    def blurred_residuals(self, y: np.ndarray) -> Sequence[Callable[[np.ndarray], np.ndarray]]:
        """Functions of z to minimise in turn before `residuals`, where that has many minima."""
        return ()

    def to_x(self, z: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Fields (batch, *x). What z leaves open is drawn from its posterior given y."""
        return z
