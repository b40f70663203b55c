"""What a method may see: training pairs and counted physics, but no test case."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cipbench.interfaces.latents import Latents
from cipbench.interfaces.read_only import read_only
from cipbench.interfaces.tracks import TOLD_PRIOR, TOLD_REFERENCE
from cipbench.support.errors import RunError

if TYPE_CHECKING:
    import torch

    from cipbench.interfaces.meter import Meter
    from cipbench.interfaces.problem import Pairs, Posterior, Problem

    Certified = Callable[[np.ndarray], Posterior | None]
    """Finds the reference that a store holds for a measurement."""


class TrainingData:
    """The training pairs: `x` (pairs, *x), `y` (pairs, *y) and, where known, `latents`."""

    def __init__(self, pairs: Pairs, meter: Meter) -> None:
        self.x, self.y = pairs.x, pairs.y
        self._latents, self._y_clean, self._meter = pairs.latents, pairs.y_clean, meter

    @property
    def latents(self) -> np.ndarray | None:
        """The simulator's own parameters, or None. They tell of the true prior."""
        self._meter.counts[TOLD_PRIOR] += self._latents is not None
        return self._latents

    @property
    def y_clean(self) -> np.ndarray | None:
        """Measurements without noise, or None. Taking them is recorded as `fresh_noise`."""
        self._meter.notes["fresh_noise"] = self._y_clean is not None
        return self._y_clean


class ProblemView:
    """A problem with every solve counted, and its arrays read-only. Only a declared oracle gets
    the reference."""

    def __init__(
        self,
        problem: Problem,
        meter: Meter,
        oracle: bool = False,
        certified: Certified | None = None,
    ) -> None:
        self.x, self.y_shape, self.noise = read_only((problem.x, problem.y_shape, problem.noise))
        self.private, self.thread_safe = problem.private, problem.thread_safe
        self.offers = problem.offers() - (set() if oracle else {"reference"})
        self._problem, self._meter, self._certified = problem, meter, certified

    @property
    def latents(self) -> Latents:
        if self._problem.latents is None:
            raise RunError("This problem has no latents; add 'latents' to the method's needs.")
        self._meter.counts[TOLD_PRIOR] += 1
        return CountedLatents(self._problem.latents, self._meter)

    def features(self, y: torch.Tensor) -> torch.Tensor:
        return _in_full_precision(self._problem.features, y)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return _counted(self._meter, _in_full_precision(self._problem.forward, x))

    def log_likelihood(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return _counted(
            self._meter, _in_full_precision(lambda x: self._problem.log_likelihood(x, y), x)
        )

    def denoise(self, x: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        self._meter.counts[TOLD_PRIOR] += 1
        return _in_full_precision(lambda x: self._problem.denoise(x, sigma), x)

    def reference(self, y: np.ndarray) -> Posterior | None:
        if "reference" not in self.offers:
            raise RunError("Only a method that lists 'reference' in its needs may use it.")
        self._meter.counts[TOLD_REFERENCE] += 1
        return (self._certified and self._certified(y)) or self._problem.reference(y)


def _counted(meter: Meter, result: torch.Tensor) -> torch.Tensor:
    """Books the solves behind a result, and behind each derivative that is taken of it."""
    from torch.autograd.forward_ad import unpack_dual

    solves = len(result)

    def pulled(weights: torch.Tensor) -> None:
        meter.counts["adjoint_solves"] += solves
        if weights.requires_grad:  # the adjoint of the adjoint is the tangent
            weights.register_hook(lambda _: meter.counts.update(tangent_solves=solves))

    meter.counts["forward_solves"] += solves
    if unpack_dual(result).tangent is not None:
        meter.counts["tangent_solves"] += solves
    if result.requires_grad:
        result.register_hook(pulled)
    return result


def _in_full_precision(
    physics: Callable[[torch.Tensor], torch.Tensor], values: torch.Tensor
) -> torch.Tensor:
    """A method's autocast is for its networks, and must not reach the physics or its adjoint."""
    import torch

    if not (torch.is_tensor(values) and torch.is_autocast_enabled(values.device.type)):
        return physics(values)

    from cipbench.interfaces.full_precision import FullPrecision

    values = values.float() if values.element_size() < 4 else values
    if values.requires_grad:
        return FullPrecision.apply(physics, values)
    with torch.autocast(values.device.type, enabled=False):
        return physics(values)


class CountedLatents(Latents):
    """Counts each value of the likelihood as one forward solve."""

    def __init__(self, latents: Latents, meter: Meter) -> None:
        self.low, self.high = read_only((latents.low, latents.high))
        self.least_squares, self.resolution = latents.least_squares, latents.resolution
        self._latents, self._meter = latents, meter

    @property
    def has_residuals(self) -> bool:
        return self._latents.has_residuals

    @property
    def has_gradient(self) -> bool:
        return self._latents.has_gradient

    def sample_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._latents.sample_prior(count, rng)

    def log_prior(self, z: np.ndarray) -> np.ndarray:
        return self._latents.log_prior(z)

    def log_likelihood(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        self._meter.counts["forward_solves"] += len(z)
        return self._latents.log_likelihood(z, y)

    def log_density(self, z: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        density = _in_full_precision(lambda z: self._latents.log_density(z, y), z)
        return _counted(self._meter, density)

    def misfit(self, z: torch.Tensor, y: torch.Tensor) -> torch.Tensor | None:
        misfit = self._latents.misfit(z, y)
        return None if misfit is None else _counted(self._meter, misfit)

    def residuals(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        self._meter.counts["forward_solves"] += len(z)
        return self._latents.residuals(z, y)

    def blurred_residuals(self, y: np.ndarray) -> Sequence[Callable[[np.ndarray], np.ndarray]]:
        return self._latents.blurred_residuals(y)

    def to_x(self, z: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._latents.to_x(z, y, rng)
