"""A rectangle whose temperature rises from 2 to 4, left to right: x = g f^T."""

import numpy as np

from cipbench import Latents, Problem, Tempered
from cipbench_heat.physics import GRID, LENGTH, propagator

NEAR_EDGE = (0.2 * LENGTH, 0.4 * LENGTH)
FAR_EDGE = (0.6 * LENGTH, 0.8 * LENGTH)


def plateau(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """g, down the rows: (batch,), (batch,) -> (batch, nodes)."""
    return np.logical_and(a[:, None] <= GRID, b[:, None] >= GRID).astype(float)


def ramp(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """f, along the columns."""
    return plateau(a, b) * (2 + (GRID - a[:, None]) * (2 / (b - a))[:, None])


def fields(z: np.ndarray) -> np.ndarray:
    a1, b1, a2, b2 = z.T
    return plateau(a2, b2)[:, :, None] * ramp(a1, b1)[:, None, :]


class Rectangles(Latents):
    """z = (a1, b1, a2, b2), for the rectangle [a1, b1] x [a2, b2]."""

    low, high = np.array([NEAR_EDGE, FAR_EDGE] * 2).T

    def log_likelihood(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        a1, b1, a2, b2 = z.T
        g, f = plateau(a2, b2) @ propagator(), ramp(a1, b1) @ propagator()
        return np.vecdot(g @ y, f) - np.vecdot(g, g) * np.vecdot(f, f) / 2

    def to_x(self, z: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return fields(z)

    def scaled(self, scale: float, problem: Problem) -> Latents:
        return Tempered(self, scale)
