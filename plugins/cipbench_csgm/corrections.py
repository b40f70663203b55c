"""Moves a model's draws to fit the data, by randomised least squares (Oliver et al. 1996).

A network learns what a posterior looks like nearby, but not which sums over far places the data
hold fixed. So each draw z takes the step of a Kalman filter, with fresh noise n:

    z' = z + C H' (I + H C H')^-1 (g + n - r(z))

r is the misfit, H its Jacobian, and C the draws' own covariance. The `anchor` sets g. At the `data`
it is 0. At the `mean` it is the misfit of the draws' centre, which leaves that centre where it is.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Generator, Tensor

from cipbench import Linearised
from cipbench.learning import normal
from cipbench_csgm.misfit import Misfit, scaling_at

MOST_AXES = 128  # along which a vector is corrected; each costs a solve a step
STEP = 0.02  # of finite differences, in the draws' sd
MOST_STEPS, SETTLED = 24, 0.1  # of Levenberg-Marquardt, and a fall in chi-square that ends them
DAMPINGS, LENGTHS = (0, 10, 100, 1000), (1, 1 / 2, 1 / 4, 1 / 8)  # tried at once, in each step
CANDIDATES, STARTS = 64, 3  # pilots whose misfit is worked out, and the best, to start from
PROBES = 16


class Correction(Protocol):
    """For the draws of one case."""

    def __call__(self, z: Tensor, anchor: str, generator: Generator) -> Tensor: ...


class OfField:
    """With C = diag(scale^2) and H at each draw, by conjugate gradients.

    Args:
        centre: (1, *z), and so is `scale`.

    Attributes:
        centres: Of the corrected draws, for each anchor.
    """

    def __init__(
        self, misfit: Misfit, centre: Tensor, scale: Tensor, iterations: int, generator: Generator
    ) -> None:
        self._misfit, self.scale, self._iterations = misfit, scale, iterations
        near = Linearised(misfit, centre)
        self._at_centre, self._scaling = near.value, scaling_at(near, scale, generator, PROBES)
        self.centres = {"mean": centre, "data": self._moved(near, 0.0)}

    def __call__(self, z: Tensor, anchor: str, generator: Generator) -> Tensor:
        near = Linearised(self._misfit, z)
        noise = normal(near.value.shape, generator)
        return self._moved(near, noise + self._at_centre * (anchor == "mean"))

    def scatter(self, z: Tensor, anchor: str) -> Tensor:
        """Around that anchor's centre, in units of the scale."""
        return (z - self.centres[anchor]) / self.scale

    def _moved(self, near: Linearised, goal: Tensor | float) -> Tensor:
        step = near.update(
            lambda v: self.scale**2 * v, goal - near.value, self._iterations, self._scaling
        )
        return near.point + step.nan_to_num(0, 0, 0)


class OfVector:
    """With the covariance of `pilots` (draw, size), and H by finite differences along its axes.

    The physics may be far from linear over the draws, so H is taken at the best mode found from
    their centre and from those that fit best. It needs no gradient, and a draw needs no solve.
    """

    def __init__(self, misfit: Misfit, pilots: Tensor) -> None:
        self._centre = pilots.mean(0)
        _, sds, axes = torch.linalg.svd((pilots - self._centre) / len(pilots) ** 0.5, False)
        self._sds, self._axes = sds[:MOST_AXES].clamp_min(1e-12), axes[:MOST_AXES]

        def residuals(t: Tensor) -> Tensor:
            return torch.cat([misfit(self._centre + self._along(t)).double(), t], 1)

        candidates = self._coordinates(pilots[:CANDIDATES])
        starts = 0 * candidates[0], *candidates[_costs(residuals(candidates)).argsort()[:STARTS]]
        modes = (_descend(residuals, start) for start in starts)
        _, self._mode, self._precision = min(modes, key=lambda mode: mode.cost)

    def __call__(self, z: Tensor, anchor: str, generator: Generator) -> Tensor:
        """In the eigenvectors of I + H'H, the step is a product with numbers."""
        t = self._coordinates(z)
        values, vectors = torch.linalg.eigh(self._precision)
        noise = normal(t.shape, generator) * (values - 1).clamp_min(0).sqrt()
        return z + self._along(self._mode + ((t @ vectors + noise) / values) @ vectors.T - t)

    def _coordinates(self, z: Tensor) -> Tensor:
        return ((z - self._centre) @ self._axes.T / self._sds).double()

    def _along(self, t: Tensor) -> Tensor:
        return (t.float() * self._sds) @ self._axes


class Mode(NamedTuple):
    cost: float
    place: Tensor
    precision: Tensor


def _descend(residuals: Callable[[Tensor], Tensor], t: Tensor) -> Mode:
    """Levenberg-Marquardt. Undamped steps stall where a parameter meets its bound."""
    unit, lengths = torch.eye(len(t)).to(t), t.new_tensor(LENGTHS)[:, None, None]
    damping = t.new_tensor(DAMPINGS)[:, None, None] * unit
    for _ in range(MOST_STEPS):
        values = residuals(torch.cat([t[None], t + STEP * unit]))
        slopes = ((values[1:] - values[0]) / STEP).nan_to_num(0, 0, 0)
        mode = Mode(float(_costs(values[:1])), t, slopes @ slopes.T)
        steps = torch.linalg.solve(mode.precision + damping, slopes @ values[0])
        tried = (t - lengths * steps).flatten(0, 1).nan_to_num(0, 0, 0)
        costs = _costs(residuals(tried))
        if not costs.min() < mode.cost - SETTLED:
            break
        t = tried[costs.argmin()]
    return mode


def _costs(residuals: Tensor) -> Tensor:
    return residuals.square().sum(1).nan_to_num(torch.inf)
