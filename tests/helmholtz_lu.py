"""The Helmholtz model in SI units by SciPy's LU, sharing no code with the product."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

TUNED = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}


def system(modulus, graded=True):
    left = [1, 1, 2, 2, 2, 3, 3, 5, 5, 7, 8, 10, 12, 15, 19] if graded else [1] * 95
    above = [1, 1, 2, 2, 3, 3, 4, 6, 7, 9, 11, 15] if graded else [1] * 64
    h, omega = 1.75e-3 / 64, 2 * np.pi * 2500
    dz, dx = h * np.r_[above[::-1], [1] * 64, above][:, None], h * np.r_[left[::-1], [1] * 64]
    padded = np.pad(modulus.astype(float), ((len(above),) * 2, (len(left), 0)), "edge")
    k = padded * 1e3 * (1 + 5e-5j * omega) / 1000
    across, down = np.pad(dx / 2 / k, ((0, 0), (1, 1))), np.pad(dz / 2 / k, ((1, 1), (0, 0)))
    tx, tz = dz / (across[:, 1:] + across[:, :-1]), dx / (down[1:] + down[:-1])
    diagonal = tx[:, 1:] + tx[:, :-1] + tz[1:] + tz[:-1] - omega**2 * dx * dz
    beside, below = -np.pad(tx[:, 1:-1], ((0, 0), (0, 1))).ravel()[:-1], -tz[1:-1].ravel()
    bands = [diagonal.ravel(), beside, beside, below, below]
    matrix = sparse.diags(bands, [0, 1, -1, len(dx), -len(dx)], format="csc")
    right = np.zeros_like(k)
    right[:, -1] = tx[:, -1]
    return matrix, right, np.s_[len(above) : -len(above), len(left) :]


def solve_by_lu(modulus, graded=True):
    matrix, right, window = system(modulus, graded)
    u = splu(matrix).solve(right.ravel()).reshape(right.shape)[window]
    return np.stack([u.real, u.imag])
