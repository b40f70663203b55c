"""A Gaussian random field as a problem's prior."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from cipbench.interfaces.constant import Constant
from cipbench.interfaces.latents import DifferentiableLatents
from cipbench.support.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from cipbench.interfaces.problem import Problem


class GaussianField(DifferentiableLatents):
    """A Whittle-Matern field on the grid of x, with reflecting edges (Lindgren et al. 2011).

    It is the orthonormal inverse cosine transform of a z, with z standard normal and

        a(k) proportional to (pi^2 |k|^2 + length^-2)^(-(smoothness + 1) / 2)

    scaled to a mean variance of 1. The channels of x are independent.

    Args:
        problem: With its `x` set.
        length: The correlation length, as a share of the grid's longer side.
        smoothness: Matern's nu.
        transform: From the field (batch, *x) to x, in torch.
    """

    def __init__(
        self,
        problem: Problem,
        length: float,
        smoothness: float = 1.5,
        transform: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self._shape, self._transform = problem.x.shape, transform
        if len(self._shape) < 2 or not (length > 0 and smoothness > 0):
            raise InputError(
                "A Gaussian field needs a field x, and a positive length and smoothness."
            )
        super().__init__(problem, math.prod(self._shape))
        down, across = (np.arange(side) * max(self._shape[-2:]) / side for side in self._shape[-2:])
        a = (1 + (np.pi * length) ** 2 * (down[:, None] ** 2 + across**2)) ** (
            -(smoothness + 1) / 2
        )
        self._amplitudes = Constant(a / np.sqrt(np.mean(a**2)))
        self._rows, self._columns = (Constant(_cosines(side)) for side in self._shape[-2:])

    def fields(self, z: Tensor) -> Tensor:
        waves = self._amplitudes.like(z) * z.reshape(-1, *self._shape)
        field = self._rows.like(z) @ waves @ self._columns.like(z).T
        return self._transform(field) if self._transform else field


def _cosines(side: int) -> np.ndarray:
    """(cell, wave), orthonormal."""
    waves = np.cos(np.pi / side * np.outer(np.arange(side) + 0.5, np.arange(side)))
    return waves / np.linalg.norm(waves, axis=0)
