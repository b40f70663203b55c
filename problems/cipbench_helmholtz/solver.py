"""The forward map and its adjoint, for batches of any size, on every core."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch

from cipbench import InputError
from cipbench_helmholtz import ldl, stencils
from cipbench_helmholtz.grid import SIZE, SOURCE_COLUMNS, SOURCE_ROWS, WINDOW
from cipbench_helmholtz.lanes import LANES, aligned_zeros
from cipbench_helmholtz.stencils import FIELD


class Workspace(threading.local):
    """One thread's buffers, for LANES systems. Each solve overwrites all that it reads."""

    def __init__(self) -> None:
        self.pattern = ldl.pattern()
        self.G, self.scratch = aligned_zeros((2, *FIELD))
        self.u, self.v, self.source, self.residual = aligned_zeros((4, 2, *FIELD))
        self.T = aligned_zeros((len(stencils.FACES), *FIELD))
        self.faces = dict(zip(stencils.FACES, self.T, strict=True))
        self.factor = aligned_zeros((len(self.pattern.rows), 2, LANES), np.float32)
        self.work = aligned_zeros((len(self.pattern.cells), 2, LANES), np.float32)

    def forward(self, moduli: np.ndarray) -> np.ndarray:
        lanes = np.ascontiguousarray(_in_lanes(moduli), float)
        np.take(lanes[SOURCE_ROWS], SOURCE_COLUMNS, axis=1, out=self.G, mode="clip")
        stencils.apply("assemble", G=self.G, out=self.scratch, **self.faces)
        flat = (self.T.reshape(-1, LANES), self.scratch.reshape(-1, LANES))
        ldl.factorise(self.pattern, *flat, self.factor, self.work)
        self.source[:] = 0
        self.source[0, :, -2] = self.faces["east"][:, -2]  # what u = 1 on the right face drives in
        self._solve(self.u)
        return np.moveaxis(self.u[:, *WINDOW, : len(moduli)], -1, 0)

    def gradient(self, moduli: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of sum(weights * forward(moduli)). By symmetry the same factor gives the adjoint."""
        self.forward(moduli)
        size = np.abs(weights).max((1, 2, 3), keepdims=True) + 1e-300  # into float32's range
        self.u[0, :, -1], self.source[:] = 1, 0
        self.source[:, *WINDOW] = _in_lanes(weights / size * [[[1]], [[-1]]])
        self._solve(self.v)
        fields = _parts("u", self.u) | _parts("v", self.v)
        stencils.apply("gradient", out=self.scratch, G=self.G, **fields, **self.faces)
        # A cell on the window's edge also stands for the padding that repeats it.
        gradient = self.scratch[1:-1, 1:-1, : len(moduli)]
        for axis, source in enumerate((SOURCE_ROWS, SOURCE_COLUMNS)):
            gradient = np.add.reduceat(gradient, source[1:-1].searchsorted(np.arange(SIZE)), axis)
        return np.moveaxis(gradient, -1, 0) * size[:, 0]

    def _solve(self, u: np.ndarray) -> None:
        """Solve in float32, then refine once against the residual in float64."""
        source, residual, solution = (
            a.reshape(2, -1, LANES) for a in (self.source, self.residual, u)
        )
        u[:] = 0
        ldl.add_solution(self.pattern, self.factor, source, self.work, solution)
        fields = _parts("u", u) | _parts("source", self.source) | _parts("out", self.residual)
        stencils.apply("residual", **fields, **self.faces)
        ldl.add_solution(self.pattern, self.factor, residual, self.work, solution)


def _in_lanes(batch: np.ndarray) -> np.ndarray:
    """Move the batch axis last, and fill spare lanes with the last system."""
    return np.moveaxis(batch[np.minimum(np.arange(LANES), len(batch) - 1)], 0, -1)


def _parts(name: str, field: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{name}_re": field[0], f"{name}_im": field[1]}


@cache
def _workers(threads: int) -> tuple[ThreadPoolExecutor, Workspace]:
    return ThreadPoolExecutor(threads, stencils.THREADS), Workspace()


def _in_groups(
    work: Callable[..., np.ndarray], shape: tuple[int, ...], *batches: np.ndarray
) -> np.ndarray:
    """Even one group goes to a worker: Devito's kernels change their thread's floating-point
    mode, and the caller's thread must keep its own."""
    pool, workspace = _workers(torch.get_num_threads())
    result = np.empty((len(batches[0]), *shape))

    def group(start: int) -> None:
        rows = slice(start, start + LANES)
        result[rows] = work(workspace, *(batch[rows] for batch in batches))

    list(pool.map(group, range(0, len(result), LANES)))
    return result


def solve(moduli: np.ndarray) -> np.ndarray:
    """Wave amplitudes (batch, 2, 64, 64), real then imaginary, for moduli in kPa."""
    if moduli.shape[1:] != (SIZE, SIZE):
        raise InputError(f"Moduli have shape {moduli.shape}; expected (batch, {SIZE}, {SIZE}).")
    if not (valid := (moduli > 0) & (moduli < np.inf)).all():
        field, *place = map(int, np.argwhere(~valid)[0])
        raise InputError(
            f"The modulus must be positive and finite, not NaN, zero or negative, but field "
            f"{field} has {moduli[field, *place]} at {tuple(place)}."
        )
    return _in_groups(Workspace.forward, (2, SIZE, SIZE), moduli)


class Solve(torch.autograd.Function):
    """`solve` for tensors on the CPU."""

    @staticmethod
    def forward(context: Any, moduli: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(moduli)
        return torch.from_numpy(solve(_array(moduli))).to(moduli)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, weights: torch.Tensor) -> torch.Tensor:
        [moduli] = context.saved_tensors
        gradient = _in_groups(Workspace.gradient, (SIZE, SIZE), _array(moduli), _array(weights))
        return torch.from_numpy(gradient).to(moduli)


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float64).numpy()
