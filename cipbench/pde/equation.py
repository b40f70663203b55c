"""One equation on one grid, for any coefficient field G. Importing it does not import torch."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Equation:
    """Each cell P balances: the sum over its faces of T (u_N - u_P), + area (mass u_P + source).

    T is the harmonic mean of G across a face, and lengths are in cells of the window, on which G is
    given and u returned. On the outer faces u is 0, but for `east_value` on the right.

    Attributes:
        size: The window's side.
        coefficient: What G is called, for messages.
        mass: Zero, or complex. Then u has a real and an imaginary part.
        left: The widths of cells that repeat the window's left edge, outward.
        above: The same both above and below it.
    """

    size: int
    coefficient: str
    mass: complex = 0
    source: float = 0.0
    east_value: float = 0.0
    left: tuple[int, ...] = ()
    above: tuple[int, ...] = ()

    def solve(self, G: Tensor) -> Tensor:
        """(batch, size, size) -> (batch, part, size, size) on its device; differentiable once."""
        if G.is_cpu:
            from cipbench.pde.solver import Factored
            from cipbench.support.operators import Solved

            return Solved.apply(G, Factored(self, keep=G.requires_grad))
        from cipbench.pde.blocks import solve

        return solve(self, G)

    @property
    def parts(self) -> int:
        return 2 if self.mass else 1

    @cached_property
    def heights(self) -> np.ndarray:
        """With a ring of cells of width zero, which holds the boundary values."""
        return np.array([0, *self.above[::-1], *[1] * self.size, *self.above, 0], float)

    @cached_property
    def widths(self) -> np.ndarray:
        return np.array([0, *self.left[::-1], *[1] * self.size, 0], float)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.heights), len(self.widths)

    @property
    def window(self) -> tuple[slice, slice]:
        top, side = len(self.above) + 1, len(self.left) + 1
        return slice(top, top + self.size), slice(side, side + self.size)
