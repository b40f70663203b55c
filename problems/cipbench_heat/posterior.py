"""The exact posterior, by quadrature.

With x = g f^T the log likelihood is (E g)^T y (E f) - |E g|^2 |E f|^2 / 2. While no edge
crosses a node, g is constant and f is smooth, so Gauss-Legendre points between the nodes
turn the posterior into a table of weights over (g, f).
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from cipbench import Posterior
from cipbench_heat.physics import GRID, propagator
from cipbench_heat.prior import FAR_EDGE, NEAR_EDGE, plateau, ramp

POINTS = 5  # for each interval; 3 already give the moments to 1e-6, more give finer draws
LEAST_NOISE = 0.1  # less noise takes more points, and below this the table would be too large


class ExactPosterior(Posterior):
    def __init__(self, y: np.ndarray, noise_sd: float = 1.0) -> None:
        points = math.ceil(POINTS / min(noise_sd, 1))
        (self.g, g_prior), (self.f, f_prior) = _atoms(plateau, 1), _atoms(ramp, points)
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


@cache
def _atoms(
    profile: Callable[[np.ndarray, np.ndarray], np.ndarray], points: int
) -> tuple[np.ndarray, np.ndarray]:
    """Profiles (atoms, nodes) and their prior weights."""
    (a, a_weights), (b, b_weights) = _quadrature(*NEAR_EDGE, points), _quadrature(*FAR_EDGE, points)
    return profile(np.repeat(a, len(b)), np.tile(b, len(a))), np.outer(a_weights, b_weights).ravel()


def _quadrature(low: float, high: float, points: int) -> tuple[np.ndarray, np.ndarray]:
    edges = np.concatenate([[low], GRID[(low < GRID) & (high > GRID)], [high]])
    places, weights = np.polynomial.legendre.leggauss(points)
    lengths = np.diff(edges)[:, None]
    return (edges[:-1, None] + lengths * (places + 1) / 2).ravel(), (lengths * weights).ravel()
