"""The few parameters behind a field, and their density."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from cipbench.interfaces.problem import Cases, Pairs, Problem


class Latents(ABC):
    """Parameters z of shape (batch, parameter). The prior is uniform unless overridden."""

    low: np.ndarray
    high: np.ndarray
    least_squares = False
    """Set this, and write `residuals`, where the posterior is too sharp to reach from the prior."""
    resolution = 0.0
    """Where x changes with z in steps, their length. Finite differences then span one."""

    @property
    def has_residuals(self) -> bool:
        return type(self).residuals is not Latents.residuals

    @property
    def has_gradient(self) -> bool:
        return type(self).log_density is not Latents.log_density

    def sample_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self.low, self.high, (count, len(self.low)))

    def sample_each(self, rngs: Sequence[np.random.Generator]) -> np.ndarray:
        """One draw of the prior from each case's own generator."""
        return np.concatenate([self.sample_prior(1, rng) for rng in rngs])

    def log_prior(self, z: np.ndarray) -> np.ndarray:
        """Up to a constant; minus infinity outside the bounds."""
        return np.where(((z >= self.low) & (z <= self.high)).all(1), 0.0, -np.inf)

    @abstractmethod
    def log_likelihood(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For one measurement, up to a constant. Only asked for z inside the bounds."""

    def log_density(self, z: Tensor, y: Tensor) -> Tensor:
        """The log prior plus the log likelihood, differentiable and on the device of z: (batch,
        parameter) inside the bounds and (*y) -> (batch,). `DifferentiableLatents` has it."""
        raise NotImplementedError

    def misfit(self, z: Tensor, y: Tensor) -> Tensor | None:
        """(batch, value), differentiable: the clean measurements less y, in units of the noise.
        Its Jacobian gives HMC the curvature. Without it, that takes a gradient a parameter."""
        return None

    def residuals(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(batch, value), standard normal at the truth: the log likelihood is -|r|^2 / 2."""
        raise NotImplementedError

    def blurred_residuals(self, y: np.ndarray) -> Sequence[Callable[[np.ndarray], np.ndarray]]:
        """Functions of z to minimise in turn before `residuals`, where that has many minima."""
        return ()

    def to_x(self, z: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Fields (batch, *x). What z leaves open is drawn from its posterior given y."""
        return z

    def scaled(self, scale: float, problem: Problem) -> Latents | None:
        """These latents for that `problem`, whose noise has `scale` times the sd; None if they
        cannot follow it. Under Gaussian noise, with z deciding x, it is `Tempered(self, scale)`."""
        return None


class Tempered(Latents):
    """The same latents, with their log likelihood divided by the square of `scale`."""

    def __init__(self, latents: Latents, scale: float) -> None:
        self.low, self.high, self.least_squares = latents.low, latents.high, latents.least_squares
        self._latents, self._scale, self.resolution = latents, scale, latents.resolution

    @property
    def has_residuals(self) -> bool:
        return self._latents.has_residuals

    def sample_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._latents.sample_prior(count, rng)

    def log_prior(self, z: np.ndarray) -> np.ndarray:
        return self._latents.log_prior(z)

    def log_likelihood(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._latents.log_likelihood(z, y) / self._scale**2

    def residuals(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._latents.residuals(z, y) / self._scale

    def to_x(self, z: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._latents.to_x(z, y, rng)


class DifferentiableLatents(Latents):
    """Latents whose likelihood is the problem's own, through a differentiable map to x. Make them
    in the problem's `__init__`. The prior is uniform, or standard normal if there are no bounds."""

    def __init__(
        self, problem: Problem, size: int, bounds: tuple[float, float] | None = None
    ) -> None:
        self._problem, self._normal = problem, bounds is None
        self.low, self.high = (np.full(size, bound, float) for bound in bounds or (-np.inf, np.inf))

    def fields(self, z: Tensor) -> Tensor:
        """(batch, parameter) -> (batch, *x). By default z is x."""
        return z

    def prior_density(self, z: Tensor) -> Tensor:
        """(batch,), its logarithm up to a constant. Override it together with `sample_prior`."""
        return -z.square().sum(1) / 2 if self._normal else z.new_zeros(len(z))

    def sample_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self._normal:
            return rng.standard_normal((count, len(self.low)))
        return super().sample_prior(count, rng)

    def log_density(self, z: Tensor, y: Tensor) -> Tensor:
        return self.prior_density(z) + self._problem.log_likelihood(self.fields(z), y)

    def misfit(self, z: Tensor, y: Tensor) -> Tensor | None:
        problem = self._problem
        if problem.noise is None or "forward" not in problem.offers():
            return None
        return problem.noise.misfit(y)(problem.forward(self.fields(z))).flatten(1)

    def simulate(self, cases: Cases) -> Pairs:
        """For the problem's `simulate`: a draw of the prior, its field and its measurement."""
        z = self.sample_each(cases.rngs)
        return self._problem.measure(_in_numpy(self.fields, z), cases, z)

    def log_prior(self, z: np.ndarray) -> np.ndarray:
        return super().log_prior(z) + _in_numpy(self.prior_density, z)

    def log_likelihood(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _in_numpy(lambda z, y: self._problem.log_likelihood(self.fields(z), y), z, y)

    def to_x(self, z: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _in_numpy(self.fields, z)

    def scaled(self, scale: float, problem: Problem) -> Latents | None:
        own = ("log_density", "log_likelihood", "residuals")
        if any(
            getattr(type(self), name) is not getattr(DifferentiableLatents, name) for name in own
        ):
            return None
        twin = copy(self)
        twin._problem = problem
        return twin


def _in_numpy(function: Callable[..., Tensor], *arrays: np.ndarray) -> np.ndarray:
    import torch

    with torch.no_grad():
        return function(*(torch.tensor(array, dtype=torch.float64) for array in arrays)).numpy()
