"""The forward map in batched torch, for a GPU, by block-tridiagonal elimination.

A row of cells touches only its two neighbours. With D_r its own tridiagonal block and C_r the
diagonal of conductances to the next row, the Schur complements are

    S_0 = D_0,        S_r = D_r - C_(r-1) S_(r-1)^-1 C_(r-1)

Their inverses are kept in float32, and each solve is refined once in float64, as on the CPU.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cipbench import Constant
from cipbench_helmholtz.grid import HEIGHTS, MASS, SOURCE_COLUMNS, SOURCE_ROWS, WIDTHS, WINDOW

CHUNK = 512  # systems, whose inverses take 2.2 GB
_HEIGHTS, _WIDTHS = Constant(HEIGHTS[:, None]), Constant(WIDTHS)
_PADDING = [
    int(np.sum(source == end)) - 1
    for source in (SOURCE_COLUMNS, SOURCE_ROWS)
    for end in source[[0, -1]]
]
_WINDOW = tuple(slice(part.start - 1, part.stop + 1 or None) for part in WINDOW)  # without the ring


def solve(moduli: Tensor) -> Tensor:
    """(batch, 64, 64) in kPa -> (batch, 2, 64, 64), differentiable. It never waits for the device,
    so a field that is not positive gives NaN and no error."""
    return torch.cat([_solve(chunk) for chunk in moduli.split(CHUNK)]).to(moduli.dtype)


def _solve(moduli: Tensor) -> Tensor:
    G = F.pad(torch.where(moduli > 0, moduli, torch.nan).double(), _PADDING, "replicate")
    h, w = _HEIGHTS.like(G), _WIDTHS.like(G)
    # Two half cells in series, between each cell and the next to its east or south.
    east = 2 * h[1:-1] / (w[:-1] / G[:, 1:-1, :-1] + w[1:] / G[:, 1:-1, 1:])
    south = 2 * w[1:-1] / (h[:-1] / G[:, :-1, 1:-1] + h[1:] / G[:, 1:, 1:-1])
    mass = MASS * h[1:-1] * w[1:-1]
    u = _Solve.apply(east, south, mass)[:, *_WINDOW]
    return torch.stack([u.real, u.imag], 1)


class _Matrix:
    """From the conductances of all faces: east (batch, rows, columns + 1) and south (batch,
    rows + 1, columns)."""

    def __init__(self, east: Tensor, south: Tensor, mass: Tensor) -> None:
        self._east, self._south, self._mass = east, south, mass
        own = east[..., :-1] + east[..., 1:] + south[:, :-1] + south[:, 1:] - mass
        beside, self._below = -east[..., 1:-1].to(torch.cfloat), south[:, 1:-1].float().unbind(1)
        self._inverses: list[Tensor] = []
        for row, diagonal in enumerate(own.to(torch.cfloat).unbind(1)):
            block = torch.diag_embed(diagonal)
            for offset in (-1, 1):
                block.diagonal(offset, 1, 2).copy_(beside[:, row])
            if row:
                link = self._below[row - 1]
                block.addcmul_(self._inverses[-1], link[:, None] * link[..., None], value=-1)
            self._inverses.append(torch.linalg.inv_ex(block).inverse)

    def solve(self, right: Tensor) -> Tensor:
        """(batch, rows, columns), complex."""
        size = right.abs().amax((1, 2), keepdim=True) + 1e-300  # into float32's range
        u = self._sweep(right := right / size)
        across, down = _steps(u)
        inflow = (self._east * across).diff(dim=2) + (self._south * down).diff(dim=1)
        return (u + self._sweep(right + inflow + self._mass * u)) * size

    def _sweep(self, right: Tensor) -> Tensor:
        inverses, below, rows = self._inverses, [c[..., None] for c in self._below], list[Tensor]()
        for row, source in enumerate(right.to(torch.cfloat)[..., None].unbind(1)):
            rows.append(
                inverses[row] @ (source.addcmul(below[row - 1], rows[-1]) if row else source)
            )
        for row in reversed(range(len(rows) - 1)):
            rows[row] = rows[row].baddbmm(inverses[row], below[row] * rows[row + 1])
        return torch.stack(rows, 1)[..., 0].to(torch.cdouble)


class _Solve(torch.autograd.Function):
    """The field that u = 1 on the right face drives. By symmetry its factors give the adjoint."""

    @staticmethod
    def forward(context: Any, east: Tensor, south: Tensor, mass: Tensor) -> Tensor:
        matrix, columns = _Matrix(east, south, mass), mass.shape[1]
        u = matrix.solve(F.pad(east[..., -1:], (columns - 1, 0)).to(torch.cdouble))
        context.matrix = matrix
        context.save_for_backward(u)
        return u

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, weights: Tensor) -> tuple[Tensor, Tensor, None]:
        """d loss / dT = -Re[(u_N - u_P) (v_N - v_P)] on each face, with v the adjoint field."""
        across, down = _steps(*context.saved_tensors)
        across[..., -1] += 1
        adjoint = _steps(context.matrix.solve(weights.conj()))
        return -(across * adjoint[0]).real, -(down * adjoint[1]).real, None


def _steps(u: Tensor) -> tuple[Tensor, Tensor]:
    """Across each east and each south face, with zeros beyond the boundary."""
    return F.pad(u, (1, 1)).diff(dim=2), F.pad(u, (0, 0, 1, 1)).diff(dim=1)
