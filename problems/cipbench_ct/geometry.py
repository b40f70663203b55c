"""The image: square, in HU, with anterior at the top and the patient's right on the left."""

import numpy as np

AIR = -1000.0
BODY = -500.0  # the body is whatever is denser


def centres(size: int, pixel: float) -> np.ndarray:
    """Of the rows or the columns, in mm from the middle of the image."""
    return (np.arange(size) - (size - 1) / 2) * pixel


def radii(size: int, pixel: float, down: float = 0.0, right: float = 0.0) -> np.ndarray:
    """Each pixel's distance in mm from a point."""
    return np.hypot(centres(size, pixel)[:, None] - down, centres(size, pixel) - right)
