"""Principal axes in NumPy, for what should not wait for torch."""

import numpy as np


def leading_axes(
    rows: np.ndarray, rank: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues of rows^T rows / len(rows), at most `rank` and in falling order,
    and their eigenvectors as columns."""
    basis = None
    if rows.shape[1] > rank:  # a randomised range finder, in place of a huge covariance matrix
        probe = rng.standard_normal((rank, len(rows)), rows.dtype)
        basis = np.linalg.qr(rows.T @ (rows @ (probe @ rows).T)).Q
        rows = rows @ basis
    double = np.asarray(rows, float)
    values, vectors = np.linalg.eigh(double.T @ double / len(rows))
    vectors = np.flip(vectors, 1).astype(rows.dtype)
    return values[::-1].clip(0), vectors if basis is None else basis @ vectors
