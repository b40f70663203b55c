"""Simple likelihood, complex posterior: y is four points of a 2-D Gaussian with mean (x1, x2),
standard deviations x3^2 and x4^2, and correlation tanh x5. The signs of x3 and x4 give four modes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cipbench import Posterior, Quantity
from cipbench.mcmc.chains import metropolis
from cipbench_toy.boxed import BoxedProblem

if TYPE_CHECKING:
    import torch

POINTS, BOUND, JITTER = 4, 3.0, 1e-6
CELLS, STEPS = 64, 24


def cholesky(x3: Any, x4: Any, correlation: Any) -> tuple[Any, Any, Any]:
    """(a, b, c) of the covariance's factor [[a, 0], [b, c]], for arrays or tensors."""
    a = (x3**4 + JITTER) ** 0.5
    b = correlation * (x3 * x4) ** 2 / a
    return a, b, (x4**4 + JITTER - b**2) ** 0.5


def squared_radii(u: Any, v: Any, a: Any, b: Any, c: Any) -> Any:
    """Of the offsets (u, v) from the mean, under that factor."""
    return (u / a) ** 2 + ((v - b * u / a) / c) ** 2


class SlcpPosterior(Posterior):
    """(|x3|, |x4|, x5) is proposed from a table of its density, and the mean from a Gaussian cut
    by the prior, one coordinate after the other. Independence Metropolis steps correct both."""

    def __init__(self, y: np.ndarray) -> None:
        points = y.astype(float).reshape(POINTS, 2)
        # The coordinate that the prior cuts harder goes first, or few proposals would fit it.
        excess = (abs(points.mean(0)) - BOUND) / (points.std(0) + JITTER)
        self.order = [1, 0, 3, 2, 4] if excess[1] > excess[0] else [0, 1, 2, 3, 4]
        points = points[:, self.order[:2]]
        self.centre = points.mean(0)
        self.offsets = points - self.centre
        middles = (np.arange(CELLS) + 0.5) / CELLS
        _, logs = self._complete(*np.meshgrid(*[middles] * 3, indexing="ij", sparse=True), 0.5, 0.5)
        table = np.exp(0.8 * (logs - logs.max())).ravel()  # flattened, to be wider than the target
        self.table = table / table.sum()

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        counts = rng.multinomial(STEPS * draws, self.table)
        cells = rng.permutation(np.repeat(np.arange(CELLS**3), counts))
        cube = (np.unravel_index(cells, (CELLS,) * 3) + rng.random((3, len(cells)))) / CELLS
        columns, logs = self._complete(*cube, *rng.random((2, len(cells))))
        x = np.column_stack(columns)[metropolis(logs - np.log(self.table[cells]), draws, rng)[-1]]
        x[:, 2:4] *= rng.choice([-1, 1], (draws, 2))
        return x[:, self.order]

    def _complete(self, *unit: Any) -> tuple[list[np.ndarray], np.ndarray]:
        """From five numbers in (0, 1) to x, and the log density of those five."""
        s, t, r, first, second = unit
        x3, x4, x5 = _from_cube(s, t, r)
        a, b, c = cholesky(x3, x4, np.tanh(x5))
        x1, mass1 = _cut_normal(self.centre[0], a / POINTS**0.5, first)
        x2, mass2 = _cut_normal(
            self.centre[1] + b / a * (x1 - self.centre[0]), c / POINTS**0.5, second
        )
        scatter = sum(squared_radii(u, v, a, b, c) for u, v in self.offsets)
        logs = 2 * np.log(s * t) - (POINTS - 1) * np.log(a * c) - scatter / 2
        return [x1, x2, x3, x4, x5], logs + np.log(mass1) + np.log(mass2)


def _cut_normal(mean: Any, sd: Any, quantile: Any) -> tuple[np.ndarray, np.ndarray]:
    """A quantile of a normal within the prior's bounds, and the normal's mass there."""
    from scipy.special import ndtr, ndtri

    # Mirrored, so that the bounds lie in the lower tail, where ndtr keeps its digits.
    low, high = ndtr((-BOUND - abs(mean)) / sd), ndtr((BOUND - abs(mean)) / sd)
    mass = np.maximum(high - low, 1e-300)
    value = (abs(mean) + sd * ndtri(low + quantile * mass)).clip(-BOUND, BOUND)
    return np.where(mean < 0, -value, value), mass


def _from_cube(s: np.ndarray, t: np.ndarray, r: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cubing makes the cells finest near zero, where the posterior of a scale is narrowest."""
    return BOUND * s**3, BOUND * t**3, BOUND * (2 * r - 1)


class Slcp(BoxedProblem):
    """Five numbers whose posterior has four modes and sharp edges."""

    name = "slcp"
    x = Quantity((5,), bounds=(-BOUND, BOUND))
    y_shape = (2 * POINTS,)

    def observe(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        (a, b, c), (u, v) = cholesky(x[2], x[3], np.tanh(x[4])), rng.standard_normal((2, POINTS))
        return (x[:2] + np.stack([a * u, b * u + c * v], 1)).ravel()

    def log_likelihood(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        x1, x2, x3, x4, x5 = x.T
        a, b, c = cholesky(x3, x4, x5.tanh())
        u, v = y.reshape(POINTS, 2, 1).unbind(1)
        return -POINTS * (a * c).log() - squared_radii(u - x1, v - x2, a, b, c).sum(0) / 2

    def reference(self, y: np.ndarray) -> Posterior:
        return SlcpPosterior(y)
