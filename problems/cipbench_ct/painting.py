"""Draws ellipses on the pixel grid."""

import math

import numpy as np

from cipbench.support.kernels import kernel
from cipbench_ct.anatomy import frames
from cipbench_ct.geometry import AIR


def paint(z: np.ndarray, size: int, pixel: float, dtype: type = np.float64) -> np.ndarray:
    """The anatomy in HU, (batch, size, size), without lesion or texture."""
    levels, maps = (np.stack(part, 1) for part in zip(*frames(z).values(), strict=True))
    maps[..., :2, :] /= pixel
    maps[..., :2, 2] += (size - 1) / 2
    images: np.ndarray = np.full((len(z), size, size), AIR, dtype)
    _paint(levels, maps, images)
    return images


@kernel(nogil=True, fastmath=True, error_model="numpy")
def _paint(levels: np.ndarray, maps: np.ndarray, images: np.ndarray) -> None:
    """Edges are blended over one pixel, by the distance to them to first order."""
    size = images.shape[1]
    for case in range(len(images)):
        for shape in range(levels.shape[1]):
            (a, b, right), (c, d, down) = maps[case, shape, 0], maps[case, shape, 1]
            wide, deep, area = math.hypot(a, b) + 2, math.hypot(c, d) + 2, a * d - b * c
            a, b, c, d, level = d / area, -b / area, -c / area, a / area, levels[case, shape]
            left, end = max(int(right - wide), 0), min(int(right + wide) + 1, size)
            for row in range(max(int(down - deep), 0), min(int(down + deep) + 1, size)):
                line = images[case, row, left:end]
                for column in range(len(line)):
                    across = left + column - right + 1e-9  # never exactly at the centre
                    u, v = a * across + b * (row - down), c * across + d * (row - down)
                    square = u * u + v * v
                    slope = math.sqrt((a * u + c * v) ** 2 + (b * u + d * v) ** 2)
                    inside = min(max(0.5 + (math.sqrt(square) - square) / slope, 0.0), 1.0)
                    line[column] += inside * (level - line[column])
