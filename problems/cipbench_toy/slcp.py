"""Simple likelihood, complex posterior: y is four points of a 2-D Gaussian with mean (x1, x2),
standard deviations x3^2 and x4^2, and correlation tanh x5. The signs of x3 and x4 give four modes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cipbench import Posterior, Quantity
from cipbench.mcmc.chains import metropolis
from cipbench.mcmc.rejection import until_enough
from cipbench_toy.boxed import BoxedProblem

if TYPE_CHECKING:
    import torch

POINTS, BOUND, JITTER = 4, 3.0, 1e-6
CELLS = 64


def cholesky(x3: Any, x4: Any, correlation: Any) -> tuple[Any, Any, Any]:
    """(a, b, c) of the covariance's factor [[a, 0], [b, c]], for arrays or tensors."""
    a = (x3**4 + JITTER) ** 0.5
    b = correlation * (x3 * x4) ** 2 / a
    return a, b, (x4**4 + JITTER - b**2) ** 0.5


def squared_radii(u: Any, v: Any, a: Any, b: Any, c: Any) -> Any:
    """Of the offsets (u, v) from the mean, under that factor."""
    return (u / a) ** 2 + ((v - b * u / a) / c) ** 2


class SlcpPosterior(Posterior):
    """With the mean integrated out, (|x3|, |x4|, x5) is drawn from a table of its density and
    corrected by independence Metropolis steps. The mean is then Gaussian, cut by the prior."""

    def __init__(self, y: np.ndarray) -> None:
        points = y.astype(float).reshape(POINTS, 2)
        self.centre = points.mean(0)
        self.offsets = points - self.centre
        middles = (np.arange(CELLS) + 0.5) / CELLS
        logs = self._log_density(
            *np.meshgrid(middles, middles, middles, indexing="ij", sparse=True)
        )
        table = np.exp(0.8 * (logs - logs.max())).ravel()  # flattened, to be wider than the target
        self.table = table / table.sum()

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        return until_enough(lambda count: self._propose(count, rng), draws)

    def _propose(self, count: int, rng: np.random.Generator, steps: int = 8) -> np.ndarray:
        cells = rng.permutation(
            np.repeat(np.arange(CELLS**3), rng.multinomial(steps * count, self.table))
        )
        cube = (np.unravel_index(cells, (CELLS,) * 3) + rng.random((3, len(cells)))) / CELLS
        weights = self._log_density(*cube) - np.log(self.table[cells])
        x3, x4, x5 = _from_cube(*cube[:, metropolis(weights, count, rng)])
        mean = (
            self.centre + gaussian_points(x3, x4, x5, rng.standard_normal((2, count))) / POINTS**0.5
        )
        signs = rng.choice([-1, 1], (2, count))
        return np.column_stack([mean, signs[0] * x3, signs[1] * x4, x5])[
            (abs(mean) <= BOUND).all(1)
        ]

    def _log_density(self, s: np.ndarray, t: np.ndarray, r: np.ndarray) -> np.ndarray:
        x3, x4, x5 = _from_cube(s, t, r)
        a, b, c = cholesky(x3, x4, np.tanh(x5))
        scatter = sum(squared_radii(u, v, a, b, c) for u, v in self.offsets)
        return 2 * np.log(s * t) - (POINTS - 1) * np.log(a * c) - scatter / 2


def _from_cube(s: np.ndarray, t: np.ndarray, r: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cubing makes the cells finest near zero, where the posterior of a scale is narrowest."""
    return BOUND * s**3, BOUND * t**3, BOUND * (2 * r - 1)


def gaussian_points(x3: Any, x4: Any, x5: Any, white: np.ndarray) -> np.ndarray:
    """Centred points (count, 2) from white noise (2, count)."""
    a, b, c = cholesky(x3, x4, np.tanh(x5))
    return np.stack([a * white[0], b * white[0] + c * white[1]], 1)


class Slcp(BoxedProblem):
    """Five numbers whose posterior has four modes and sharp edges."""

    name = "slcp"
    x = Quantity((5,), bounds=(-BOUND, BOUND))
    y_shape = (2 * POINTS,)

    def observe(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (x[:2] + gaussian_points(x[2], x[3], x[4], rng.standard_normal((2, POINTS)))).ravel()

    def log_likelihood(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        x1, x2, x3, x4, x5 = x.T
        a, b, c = cholesky(x3, x4, x5.tanh())
        u, v = y.reshape(POINTS, 2, 1).unbind(1)
        return -POINTS * (a * c).log() - squared_radii(u - x1, v - x2, a, b, c).sum(0) / 2

    def reference(self, y: np.ndarray) -> Posterior:
        return SlcpPosterior(y)
