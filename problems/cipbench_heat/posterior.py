"""The exact posterior, by quadrature.

With x = g f^T the log likelihood is (E g)^T y (E f) - |E g|^2 |E f|^2 / 2, which reweights the
prior's table of (g, f).
"""

import math

import numpy as np

from cipbench import Posterior
from cipbench_heat.physics import propagator
from cipbench_heat.prior import POINTS, atoms, plateau, ramp

LEAST_NOISE = 0.1  # less noise takes more points, and below this the table would be too large


class ExactPosterior(Posterior):
    def __init__(self, y: np.ndarray, noise_sd: float = 1.0) -> None:
        points = math.ceil(POINTS / min(noise_sd, 1))
        (self.g, g_prior), (self.f, f_prior) = atoms(plateau, 1), atoms(ramp, points)
        g, f = self.g @ propagator(), self.f @ propagator()
        log_likelihood = g @ y @ f.T - np.outer(np.vecdot(g, g), np.vecdot(f, f)) / 2
        weights = np.exp((log_likelihood - log_likelihood.max()) / noise_sd**2) * np.outer(
            g_prior, f_prior
        )
        self.weights = weights / weights.sum()

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        atoms = rng.choice(self.weights.size, draws, p=self.weights.ravel())
        rows, columns = np.unravel_index(atoms, self.weights.shape)
        return self.g[rows, :, None] * self.f[columns, None, :]

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean = self.g.T @ self.weights @ self.f
        square = (self.g**2).T @ self.weights @ self.f**2
        return mean, np.sqrt((square - mean**2).clip(0))
