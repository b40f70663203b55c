"""y is a point on a noisy half circle, shifted by (-|x1 + x2|, x2 - x1) / sqrt 2."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cipbench import Constant, Posterior, Quantity
from cipbench.mcmc.rejection import until_enough
from cipbench_toy.boxed import BoxedProblem

if TYPE_CHECKING:
    import torch

RADIUS, RADIUS_SD, CENTRE = 0.1, 0.01, 0.25
ROTATION = np.array([[1, -1], [1, 1]]) / np.sqrt(2)  # x @ ROTATION = (x1 + x2, x2 - x1) / sqrt 2


def half_circle(count: int, rng: np.random.Generator) -> np.ndarray:
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, count), rng.normal(RADIUS, RADIUS_SD, count)
    return np.stack([radius * np.cos(angle) + CENTRE, radius * np.sin(angle)], 1)


class MoonsPosterior(Posterior):
    """Exact: the shift keeps areas, so draw the half circle and solve for x on either side."""

    def __init__(self, y: np.ndarray) -> None:
        self.y = y

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        def propose(count: int) -> np.ndarray:
            shift = self.y - half_circle(count, rng)
            shift = shift[shift[:, 0] <= 0]
            shift[:, 0] *= rng.choice([-1, 1], len(shift))
            x = shift @ ROTATION.T
            return x[(np.abs(x) <= 1).all(1)]

        return until_enough(propose, draws)


class TwoMoons(BoxedProblem):
    """Two numbers whose posterior is two thin crescents."""

    name = "two-moons"
    x = Quantity((2,), bounds=(-1.0, 1.0))
    y_shape = (2,)
    _rotation = Constant(ROTATION)

    def observe(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        along, across = x @ ROTATION
        return half_circle(1, rng)[0] + (-abs(along), across)

    def log_likelihood(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        along, across = (x @ self._rotation.like(x)).T
        u, v = y[0] + along.abs() - CENTRE, y[1] - across
        radius = u.hypot(v)
        return (-0.5 * ((radius - RADIUS) / RADIUS_SD) ** 2 - radius.log()).where(u > 0, -np.inf)

    def reference(self, y: np.ndarray) -> Posterior:
        return MoonsPosterior(y)
