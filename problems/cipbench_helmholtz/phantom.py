"""The left half of the optic nerve head. docs/problems/helmholtz.md gives the formulas."""

import math

import numpy as np

from cipbench.support.kernels import kernel
from cipbench_helmholtz.grid import CELL, SIZE

BACKGROUND = 0.1  # kPa


@kernel()
def _step(distance: float) -> float:
    """An edge one cell wide. A hard one would make the likelihood a staircase."""
    return min(max(0.5 + distance / CELL, 0.0), 1.0)


@kernel(nogil=True, error_model="numpy")
def _log_moduli(parameters: np.ndarray) -> np.ndarray:
    logs = np.empty((len(parameters), SIZE, SIZE))
    for case in range(len(parameters)):
        w, tl, Rl, ts, Rs, tr, f, Rn, tp, phi = parameters[case, :10]
        nerve, retina, sclera, pia, lamina = np.log(parameters[case, 10:])
        cos, sin, a = math.cos(phi), math.sin(phi), w / 2
        for row in range(SIZE):
            for column in range(SIZE):
                X, Z = (column + 0.5 - SIZE) * CELL, (row + 0.5 - SIZE / 2) * CELL
                s, z = abs(X * cos + Z * sin), Z * cos - X * sin
                o = max(s - a, 0.0)
                zl = max(a * a - s * s, 0.0) / (2 * Rl)
                zs = -o * o / (2 * Rs) - 0.15 * o
                b = tl / 2 + 0.06 + (ts / 2 - tl / 2 - 0.06) * min(o / 0.6, 1.0)
                d = s - a - f * z / 4 - z * z / (2 * Rn)
                log = math.log(BACKGROUND)
                log += (retina - log) * _step(z - zs + b + tr) * _step(zs + zl + 0.03 - z)
                log += (nerve - log) * _step(z - zl - zs) * _step(tp / 2 - d)
                log += (pia - log) * _step(z - zs) * _step(d) * _step(tp - d)
                log += (sclera - log) * _step(s - a) * _step(b - abs(z - zs))
                log += (lamina - log) * _step(a + 0.03 - s) * _step(tl / 2 - abs(z - zl))
                logs[case, row, column] = log
    return logs


def moduli(parameters: np.ndarray) -> np.ndarray:
    """(batch, 15) -> (batch, 64, 64) in kPa."""
    logs = _log_moduli(np.ascontiguousarray(parameters, float))
    return np.exp(logs, out=logs)
