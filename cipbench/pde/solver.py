"""The solve, its tangent and its adjoint on a CPU, for batches of any size, on every core."""

import math
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache

import numpy as np
import torch

from cipbench.pde import ldl, stencils
from cipbench.pde.equation import Equation
from cipbench.pde.lanes import LANES, aligned_zeros
from cipbench.support.errors import InputError

KEPT_VALUES = 2**21  # of u, for which a batch's factors are kept; they take about 250 MB


class Workspace:
    """One thread's buffers, for LANES systems, with the kernels bound to them."""

    def __init__(self, equation: Equation) -> None:
        self.equation, self.pattern = equation, ldl.pattern(equation)
        field, parts = (*equation.shape, LANES), equation.parts
        self.G, self.scratch = aligned_zeros((2, *field))
        self.u, self.v, self.source, self.residual = aligned_zeros((4, parts, *field))
        self.T = aligned_zeros((len(stencils.FACES), *field))
        entry = (2, LANES) if parts == 2 else (LANES,)
        self.factor = aligned_zeros((len(self.pattern.rows), *entry), np.float32)
        self.work = aligned_zeros((len(self.pattern.cells) + 1, *entry), np.float32)
        self._solved: np.ndarray | None = None

        def bound(name: str, **fields: np.ndarray) -> Callable[[], None]:
            named = dict(zip(stencils.FACES, self.T, strict=True))
            for key, array in fields.items():
                split = array.ndim > len(field)
                named |= (
                    {f"{key}{i}": part for i, part in enumerate(array)} if split else {key: array}
                )
            return stencils.bind(equation, name, named)

        self._assemble = bound("assemble", G=self.G, out=self.scratch)
        self._gradient = bound("gradient", G=self.G, out=self.scratch, u=self.u, v=self.v)
        self._tangent = bound("tangent", G=self.G, out=self.scratch, u=self.u, source=self.source)
        self._residuals = [
            bound("residual", u=unknown, source=self.source, out=self.residual)
            for unknown in (self.u, self.v)
        ]

    def forward(self, G: np.ndarray) -> np.ndarray:
        equation, (rows, columns), self._solved = self.equation, self.equation.window, None
        self._pad(G, self.G)
        self._assemble()
        flat = (self.T.reshape(-1, LANES), self.scratch.reshape(-1, LANES))
        ldl.factorise(self.pattern, *flat, self.factor, self.work)
        self.source[0] = equation.source * np.outer(equation.heights, equation.widths)[..., None]
        self.source[0, :, -2] += equation.east_value * self.T[0, :, -2]
        self.source[1:] = 0
        self._solve(self.u, self._residuals[0])
        self.u[0, :, -1], self._solved = equation.east_value, G.copy()
        return np.moveaxis(self.u[:, rows, columns, : len(G)], -1, 0)

    def tangent(self, G: np.ndarray, step: np.ndarray) -> np.ndarray:
        """The derivative of forward(G) along `step`."""
        self._factor(G)
        size = np.abs(step / G).max((1, 2), keepdims=True) + 1e-300  # into float32's range
        self._pad(step / size, self.scratch)
        self._tangent()
        self._solve(self.v, self._residuals[1])
        return np.moveaxis(self.v[:, *self.equation.window, : len(G)], -1, 0) * size[:, None]

    def gradient(self, G: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of sum(weights * forward(G)). By symmetry the same factor gives the adjoint."""
        self._factor(G)
        size = np.abs(weights).max((1, 2, 3), keepdims=True) + 1e-300  # into float32's range
        (rows, columns), self.source[:] = self.equation.window, 0
        self.source[:, rows, columns] = _in_lanes(weights / size)
        self.source[1:] *= -1
        self._solve(self.v, self._residuals[1])
        self._gradient()
        # A cell on the window's edge also stands for the padding that repeats it.
        cells = self.scratch
        cells[rows.start] += cells[1 : rows.start].sum(0)
        cells[rows.stop - 1] += cells[rows.stop : -1].sum(0)
        cells[rows, columns.start] += cells[rows, 1 : columns.start].sum(1)
        return np.moveaxis(cells[rows, columns, : len(G)], -1, 0) * size[:, 0]

    def _factor(self, G: np.ndarray) -> None:
        if self._solved is None or not np.array_equal(G, self._solved):
            self.forward(G)

    def _pad(self, fields: np.ndarray, cells: np.ndarray) -> None:
        """Fill the whole grid, by repeating the window's edges."""
        rows, columns = self.equation.window
        cells[rows, columns] = _in_lanes(fields)
        cells[rows, : columns.start] = cells[rows, columns.start, None]
        cells[rows, -1] = cells[rows, -2]
        cells[: rows.start], cells[rows.stop :] = cells[rows.start], cells[rows.stop - 1]

    def _solve(self, u: np.ndarray, update_residual: Callable[[], None]) -> None:
        """Solve in float32, then refine once against the residual in float64."""
        source, residual, solution = (
            a.reshape(len(a), -1, LANES) for a in (self.source, self.residual, u)
        )
        u[:] = 0
        ldl.add_solution(self.pattern, self.factor, source, self.work, solution)
        update_residual()
        ldl.add_solution(self.pattern, self.factor, residual, self.work, solution)


def _in_lanes(batch: np.ndarray) -> np.ndarray:
    """Move the batch axis last, and fill spare lanes with the last system."""
    full = batch if len(batch) == LANES else batch[np.minimum(np.arange(LANES), len(batch) - 1)]
    return np.moveaxis(full, 0, -1)


class _Workspaces(threading.local):
    def __init__(self) -> None:
        self.of: Callable[[Equation], dict[int, Workspace]] = lru_cache(maxsize=4)(
            lambda equation: defaultdict(lambda: Workspace(equation))
        )


_workspaces = _Workspaces()


@cache
def _workers(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "cipbench-pde")


def _in_groups(
    equation: Equation,
    work: Callable[..., np.ndarray],
    shape: tuple[int, ...],
    *batches: np.ndarray,
    keep: bool = False,
) -> np.ndarray:
    """With `keep`, each group has its own workspace, so that derivatives find its factor there."""
    result = np.empty((len(batches[0]), *shape, equation.size, equation.size))
    threads, flushing = torch.get_num_threads(), sys.float_info.min / 2 == 0

    keep = keep and len(result) * equation.parts * math.prod(equation.shape) <= KEPT_VALUES
    own = _workspaces.of(equation)

    def group(start: int) -> None:
        rows = slice(start, start + LANES)
        workspace = own[start] if keep else _workspaces.of(equation)[0]
        result[rows] = work(workspace, *(batch[rows] for batch in batches))

    starts = range(0, len(result), LANES)
    try:
        list(
            _workers(threads).map(group, starts)
            if min(threads, len(starts)) > 1
            else map(group, starts)
        )
    finally:
        torch.set_flush_denormal(flushing)  # which Devito's kernels turn on for their thread
    return result


def solve(equation: Equation, G: np.ndarray, keep: bool = False) -> np.ndarray:
    """As `Equation.solve`, for arrays."""
    if G.shape[1:] != (size := equation.size, size):
        raise InputError(f"Fields have shape {G.shape}; expected (batch, {size}, {size}).")
    if not (valid := (G > 0) & (np.inf > G)).all():
        field, *place = map(int, np.argwhere(~valid)[0])
        raise InputError(
            f"The {equation.coefficient} must be positive and finite, not NaN, zero or negative, "
            f"but field {field} has {G[field, *place]} at {tuple(place)}."
        )
    return _in_groups(equation, Workspace.forward, (equation.parts,), G, keep=keep)


class Factored:
    """`solve` for tensors on the CPU, and its derivatives there."""

    def __init__(self, equation: Equation, keep: bool) -> None:
        self._equation, self._keep = equation, keep

    def solve(self, values: torch.Tensor) -> torch.Tensor:
        self._G = _array(values)
        return torch.from_numpy(solve(self._equation, self._G, self._keep)).to(values)

    def tangent(self, step: torch.Tensor) -> torch.Tensor:
        return self._derivative(Workspace.tangent, (self._equation.parts,), step)

    def adjoint(self, weights: torch.Tensor) -> torch.Tensor:
        return self._derivative(Workspace.gradient, (), weights)

    def _derivative(
        self, work: Callable[..., np.ndarray], shape: tuple[int, ...], given: torch.Tensor
    ) -> torch.Tensor:
        found = _in_groups(self._equation, work, shape, self._G, _array(given), keep=self._keep)
        return torch.from_numpy(found).to(given)


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().double().numpy()
