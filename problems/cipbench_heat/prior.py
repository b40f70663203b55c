"""A rectangle whose temperature rises from 2 to 4, left to right: x = g f^T."""

from collections.abc import Callable
from functools import cache

import numpy as np

from cipbench import Latents, Problem, Tempered
from cipbench_heat.physics import GRID, LENGTH, propagator

NEAR_EDGE = (0.2 * LENGTH, 0.4 * LENGTH)
FAR_EDGE = (0.6 * LENGTH, 0.8 * LENGTH)
POINTS = 5  # for each interval; 3 already give the moments to 1e-6, more give finer draws


def plateau(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """g, down the rows: (batch,), (batch,) -> (batch, nodes)."""
    return np.logical_and(a[:, None] <= GRID, b[:, None] >= GRID).astype(float)


def ramp(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """f, along the columns."""
    return plateau(a, b) * (2 + (GRID - a[:, None]) * (2 / (b - a))[:, None])


def fields(z: np.ndarray) -> np.ndarray:
    a1, b1, a2, b2 = z.T
    return plateau(a2, b2)[:, :, None] * ramp(a1, b1)[:, None, :]


@cache
def atoms(
    profile: Callable[[np.ndarray, np.ndarray], np.ndarray], points: int
) -> tuple[np.ndarray, np.ndarray]:
    """Profiles (atoms, nodes) and their prior weights. While no edge crosses a node, g is constant
    and f is smooth, so Gauss-Legendre points between the nodes turn the prior into a table."""
    (a, a_weights), (b, b_weights) = _quadrature(*NEAR_EDGE, points), _quadrature(*FAR_EDGE, points)
    return profile(np.repeat(a, len(b)), np.tile(b, len(a))), np.outer(a_weights, b_weights).ravel()


def _quadrature(low: float, high: float, points: int) -> tuple[np.ndarray, np.ndarray]:
    edges = np.concatenate([[low], GRID[(low < GRID) & (high > GRID)], [high]])
    places, weights = np.polynomial.legendre.leggauss(points)
    lengths = np.diff(edges)[:, None]
    return (edges[:-1, None] + lengths * (places + 1) / 2).ravel(), (lengths * weights).ravel()


class Rectangles(Latents):
    """z = (a1, b1, a2, b2), for the rectangle [a1, b1] x [a2, b2]."""

    low, high = np.array([NEAR_EDGE, FAR_EDGE] * 2).T
    resolution = GRID[1]

    def log_likelihood(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        a1, b1, a2, b2 = z.T
        g, f = plateau(a2, b2) @ propagator(), ramp(a1, b1) @ propagator()
        return np.vecdot(g @ y, f) - np.vecdot(g, g) * np.vecdot(f, f) / 2

    def residuals(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (propagator() @ fields(z) @ propagator().T - y).reshape(len(z), -1)

    def to_x(self, z: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return fields(z)

    def scaled(self, scale: float, problem: Problem) -> Latents:
        return Tempered(self, scale)
