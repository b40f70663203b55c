"""The liver lesion: a disc added to the anatomy.

Its place and radius come from a fine table and its contrast is Gaussian, so the reference can sum
over every possible lesion exactly, however faint.
"""

import numpy as np

from cipbench_ct.anatomy import frames
from cipbench_ct.geometry import radii

ABSENT = 0.2  # the share of phantoms with no lesion
CONTRAST, CONTRAST_SD = -20.0, 15.0  # HU
RADII = np.array([5.0, 6.5, 8.0, 10.0, 12.5])  # mm
REACH = 0.6  # of the liver's half axes
PLACES = np.mgrid[-110:-2:2.5, -70:35:2.5].reshape(2, -1).T  # (right, down) in mm


def place_shares(z: np.ndarray) -> np.ndarray:
    """The prior (batch, place), which falls to zero at REACH."""
    inverse = np.linalg.inv(frames(z)["liver"][1])[:, :2]
    inside = inverse[..., :2] @ PLACES.T + inverse[..., 2:]
    weights = (REACH**2 - np.square(inside).sum(1)).clip(0)
    return weights / weights.sum(1, keepdims=True)


def draw_lesion(shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Right, down and radius in mm, and the contrast in HU."""
    contrast = rng.normal(CONTRAST, CONTRAST_SD) * (rng.random() >= ABSENT)
    return np.array([*rng.choice(PLACES, p=shares), rng.choice(RADII), contrast])


def disc(size: int, pixel: float, right: float, down: float, radius: float) -> np.ndarray:
    return (0.5 + (radius - radii(size, pixel, down, right)) / pixel).clip(0, 1)
