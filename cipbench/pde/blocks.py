"""The solve in batched torch, for a GPU, by block-tridiagonal elimination.

A row of cells touches only its two neighbours. With D_r its own tridiagonal block and C_r the
diagonal of conductances to the next row, the Schur complements are

    S_0 = D_0,        S_r = D_r - C_(r-1) S_(r-1)^-1 C_(r-1)

Their inverses are kept in float32, and each solve is refined once in float64, as on the CPU.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from cipbench.interfaces.constant import Constant
from cipbench.pde.equation import Equation
from cipbench.support.operators import Solved

CHUNK_VALUES = 2**28  # of the inverses that are made at once


def solve(equation: Equation, G: Tensor) -> Tensor:
    """As `Equation.solve`. It never waits for the device, so a field that is not positive gives NaN
    and no error."""
    rows, columns = equation.shape
    chunks = G.split(max(CHUNK_VALUES // (rows * columns**2), 1))
    return torch.cat([_solve(equation, chunk) for chunk in chunks]).to(G.dtype)


def _solve(equation: Equation, G: Tensor) -> Tensor:
    top, side, size = len(equation.above), len(equation.left), equation.size
    G = F.pad(
        torch.where(G > 0, G, torch.nan).double(), (side + 1, 1, top + 1, top + 1), "replicate"
    )
    h, w = (lengths.like(G) for lengths in _lengths(equation))
    # Two half cells in series, between each cell and the next to its east or south.
    east = 2 * h[1:-1] / (w[:-1] / G[:, 1:-1, :-1] + w[1:] / G[:, 1:-1, 1:])
    south = 2 * w[1:-1] / (h[:-1] / G[:, :-1, 1:-1] + h[1:] / G[:, 1:, 1:-1])
    u = Solved.apply(_joined(east, south), _Factored(equation, h[1:-1] * w[1:-1]))
    return u[..., top : top + size, side:]


@cache
def _lengths(equation: Equation) -> tuple[Constant, Constant]:
    return Constant(equation.heights[:, None]), Constant(equation.widths)


class _Matrix:
    """From the conductances of all faces: east (batch, rows, columns + 1) and south (batch,
    rows + 1, columns)."""

    def __init__(self, east: Tensor, south: Tensor, mass: Tensor) -> None:
        self._east, self._south, self._mass = east, south, mass
        self._low = torch.cfloat if mass.is_complex() else torch.float
        own = east[..., :-1] + east[..., 1:] + south[:, :-1] + south[:, 1:] - mass
        beside, self._below = -east[..., 1:-1].to(self._low), south[:, 1:-1].float().unbind(1)
        self._inverses: list[Tensor] = []
        for row, diagonal in enumerate(own.to(self._low).unbind(1)):
            block = torch.diag_embed(diagonal)
            for offset in (-1, 1):
                block.diagonal(offset, 1, 2).copy_(beside[:, row])
            if row:
                link = self._below[row - 1]
                block.addcmul_(self._inverses[-1], link[:, None] * link[..., None], value=-1)
            self._inverses.append(torch.linalg.inv_ex(block).inverse)

    def solve(self, right: Tensor) -> Tensor:
        """(batch, rows, columns), real or complex as the matrix is."""
        size = right.abs().amax((1, 2), keepdim=True) + 1e-300  # into float32's range
        u = self._sweep(right := right / size)
        inflow = _inflow((self._east, self._south), _steps(u))
        return (u + self._sweep(right + inflow + self._mass * u)) * size

    def _sweep(self, right: Tensor) -> Tensor:
        inverses, below, rows = self._inverses, [c[..., None] for c in self._below], list[Tensor]()
        for row, source in enumerate(right.to(self._low)[..., None].unbind(1)):
            rows.append(
                inverses[row] @ (source.addcmul(below[row - 1], rows[-1]) if row else source)
            )
        for row in reversed(range(len(rows) - 1)):
            rows[row] = rows[row].baddbmm(inverses[row], below[row] * rows[row + 1])
        return torch.stack(rows, 1)[..., 0].to(right.dtype)


class _Factored:
    """From the `_joined` conductances to u (batch, part, rows, columns). By symmetry, the factors
    that give u also give both derivatives."""

    def __init__(self, equation: Equation, areas: Tensor) -> None:
        self._equation, self._areas = equation, areas

    def solve(self, values: Tensor) -> Tensor:
        equation, areas, (east, south) = self._equation, self._areas, self._faces(values)
        self._matrix = _Matrix(east, south, mass := equation.mass * areas)
        driven = F.pad(equation.east_value * east[..., -1:], (areas.shape[1] - 1, 0))
        u = self._matrix.solve((driven + equation.source * areas).to(mass.dtype))
        self._steps = _steps(u)
        self._steps[0][..., -1] += equation.east_value
        return _parts(u)

    def tangent(self, step: Tensor) -> Tensor:
        return _parts(self._matrix.solve(_inflow(self._faces(step), self._steps)))

    def adjoint(self, weights: Tensor) -> Tensor:
        """d loss / dT = -Re[(u_N - u_P) (v_N - v_P)] on each face, with v the adjoint field."""
        real, *imaginary = weights.unbind(1)
        v = self._matrix.solve(torch.complex(real, -imaginary[0]) if imaginary else real)
        return -_joined(*((a * b).real for a, b in zip(self._steps, _steps(v), strict=True)))

    def _faces(self, joined: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = self._areas.shape
        east, south = joined.tensor_split([rows * (columns + 1)], 1)
        return east.unflatten(1, (rows, -1)), south.unflatten(1, (-1, columns))


def _joined(east: Tensor, south: Tensor) -> Tensor:
    return torch.cat([east.flatten(1), south.flatten(1)], 1)


def _parts(u: Tensor) -> Tensor:
    return torch.stack([u.real, u.imag] if u.is_complex() else [u], 1)


def _inflow(conductances: tuple[Tensor, Tensor], steps: tuple[Tensor, Tensor]) -> Tensor:
    return (conductances[0] * steps[0]).diff(dim=2) + (conductances[1] * steps[1]).diff(dim=1)


def _steps(u: Tensor) -> tuple[Tensor, Tensor]:
    """Across each east and each south face, with zeros beyond the boundary."""
    return F.pad(u, (1, 1)).diff(dim=2), F.pad(u, (0, 0, 1, 1)).diff(dim=1)
