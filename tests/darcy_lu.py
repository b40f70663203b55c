"""The Darcy model on the unit square for SciPy's LU, sharing no code with the product."""

import numpy as np
from scipy import sparse


def system(x):
    size, resistance = len(x), np.pad(np.exp(-x) / 2, 1)
    across = 1 / (resistance[1:-1, 1:] + resistance[1:-1, :-1])
    down = 1 / (resistance[1:, 1:-1] + resistance[:-1, 1:-1])
    step, eye = sparse.eye(size + 1, size) - sparse.eye(size + 1, size, k=-1), sparse.eye(size)
    steps = sparse.vstack([sparse.kron(eye, step), sparse.kron(step, eye)])
    matrix = steps.T @ sparse.diags(np.r_[across.ravel(), down.ravel()]) @ steps
    return (size**2 * matrix).tocsc(), np.ones(size**2)
