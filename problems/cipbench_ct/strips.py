"""The projection matrix: the area that each pixel shares with each strip of a parallel beam.

Lengths are in pixels, and a bin is one pixel wide. With x to the right and z upward from the
image's centre, view k of n measures along x cos(a) + z sin(a), for a = k pi / n.
"""

import numpy as np
from scipy import sparse


def strip_matrix(size: int, angles: np.ndarray, bins: int) -> sparse.csr_array:
    """(view x bin, pixel) for the first `bins` of each view's `size` bins."""
    x = np.arange(size) - (size - 1) / 2
    pixels = np.tile(np.arange(size * size, dtype=np.int32), (3, 1))
    views = []
    for cos, sin in zip(np.cos(angles), np.sin(angles), strict=True):
        place = (size / 2 + x * cos - x[:, None] * sin).ravel()
        centre = np.floor(place)
        below, above = _tail(place - centre, cos, sin), _tail(centre + 1 - place, cos, sin)
        weights = np.array([below, 1 - below - above, above], np.float32)
        rows = centre.astype(np.int32) + np.array([[-1], [0], [1]], np.int32)
        kept = (weights > 1e-7) & (rows >= 0) & (rows < bins)
        views.append(sparse.csr_array((weights[kept], (rows[kept], pixels[kept])), (bins, size**2)))
    return sparse.vstack(views, "csr")


def _tail(distance: np.ndarray, cos: float, sin: float) -> np.ndarray:
    """The share of a pixel's shadow, a trapezoid, that lies over `distance` from its centre."""
    long, short = max(abs(cos), abs(sin)), max(min(abs(cos), abs(sin)), 1e-12)
    slope = ((long + short) / 2 - distance).clip(0, short)
    return (slope**2 / (2 * short) + ((long - short) / 2 - distance).clip(0)) / long
