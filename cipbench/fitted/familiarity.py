"""Whether a measurement looks like those that a model was trained on.

A measurement is split into its part along the training set's leading axes and the rest. The size
of each must lie in the range that held-out training measurements span.

The mean and axes of private measurements would show them. One level and the smoothest cosines
then take their place.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.fft import idctn
from scipy.special import ndtri

from cipbench.formats.splits import thinned
from cipbench.support.arrays import principal_axes
from cipbench.support.seeds import global_seed, stream

MOST_PAIRS, MOST_VALUES, MOST_AXES = 4096, 2**25, 64
MOST_COSINES = 16
TAIL = 0.001  # of ordinary measurements beyond each limit
FAULTS = ("its overall pattern is unusual", "its fine detail or noise is unusual")


@dataclass(frozen=True)
class Familiarity:
    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # (axis, value)
    spreads: np.ndarray
    limits: np.ndarray  # of the log sizes: (low and high, pattern and rest)

    @classmethod
    def fit(cls, y: np.ndarray, private: bool = False) -> Self:
        count = min(len(y), MOST_PAIRS, max(MOST_VALUES // y[0].size, 64))
        rows = thinned(y, count).reshape(count, -1)
        fitted, held_out = np.array_split(rows, 2)
        mean, sd = fitted.mean(0, float), fitted.std(0, float)
        if private:
            mean, sd = np.full_like(mean, mean.mean()), np.full_like(sd, fitted.std(dtype=float))
        # A value that seldom or never varies would otherwise drown all the others.
        typical = np.sqrt(np.mean(sd**2)) if y.ndim > 2 else np.abs(mean) * 1e-5
        scale = np.maximum(sd, np.maximum(typical, 1e-38))
        standard = ((fitted - mean) / scale).astype(np.float32)
        rank = max(min(MOST_AXES, len(fitted) // 8, (len(mean) + 1) // 2), 1)
        if private:
            axes = _cosines(y.shape[1:], min(MOST_COSINES, (len(mean) + 1) // 2)).T
            rank, variances = axes.shape[1], np.square(standard @ axes).mean(0)
        else:
            with global_seed(stream("familiarity")):
                variances, axes = principal_axes(standard, rank + 8)
        parts = mean, scale, axes[:, :rank].T, np.maximum(variances[:rank] ** 0.5, 1e-3)
        sizes = cls(*parts, np.empty(0))._log_sizes(held_out)
        # Few pairs have no far quantiles, and then the tails of a Gaussian stand in.
        reach = -ndtri(TAIL) * sizes.std(0) * (1 + 8 / len(sizes))
        low, high = np.quantile(sizes, [TAIL, 1 - TAIL], axis=0)
        low, high = np.minimum(low, sizes.mean(0) - reach), np.maximum(high, sizes.mean(0) + reach)
        return cls(*parts, np.array([[-np.inf, low[1]], high]))

    def faults(self, y: np.ndarray) -> list[str]:
        """Why one measurement is unlike the training data. Empty if it is like them."""
        [sizes] = self._log_sizes(y.reshape(1, -1))
        outside = (sizes < self.limits[0]) | (sizes > self.limits[1])
        return [fault for fault, found in zip(FAULTS, outside, strict=True) if found]

    def _log_sizes(self, rows: np.ndarray) -> np.ndarray:
        standard = (rows - self.mean) / self.scale
        along = standard @ self.axes.T
        parts = along / self.spreads, standard - along @ self.axes
        # The floor keeps a size near zero, which is ordinary in few dimensions, from looking odd.
        floors = [1.0, 1.0 if len(self.mean) < 16 else 1e-6]
        return np.log(np.stack([np.vecdot(part, part) for part in parts], 1) + floors)


def _cosines(shape: tuple[int, ...], count: int) -> np.ndarray:
    """The smoothest of an orthonormal cosine basis, (count, value)."""
    lowest = np.square(np.indices(shape)).sum(0).ravel().argsort(kind="stable")[:count]
    picked = (lowest[:, None] == np.arange(np.prod(shape))).astype(float).reshape(count, *shape)
    return idctn(picked, axes=range(1, len(shape) + 1), norm="ortho").reshape(count, -1)
