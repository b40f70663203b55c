"""The heat equation on a square whose boundary is held at zero."""

from functools import cache

import numpy as np

NODES = 28
LENGTH = 2 * np.pi
CONDUCTIVITY = 0.64
GRID = np.linspace(0, LENGTH, NODES)


@cache
def propagator() -> np.ndarray:
    """E = expm(conductivity D), D the second difference. A field at t = 1 is E x E^T."""
    inner = NODES - 2
    D = (np.eye(inner, k=1) + np.eye(inner, k=-1) - 2 * np.eye(inner)) / GRID[1] ** 2
    rates, modes = np.linalg.eigh(D)
    return np.pad(modes * np.exp(CONDUCTIVITY * rates) @ modes.T, 1)
