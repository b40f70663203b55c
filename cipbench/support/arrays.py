"""Checks on the arrays that plugins return, and the principal axes of rows."""

import numpy as np
from numpy.typing import ArrayLike

from cipbench.support.errors import RunError


def real(values: ArrayLike, what: str) -> np.ndarray:
    """A plugin's values. A cast would drop an imaginary part or a mask without a word."""
    if np.ma.is_masked(values):
        raise RunError(f"{what} with masked values; every value is needed.")
    if np.iscomplexobj(array := np.asarray(values)):
        raise RunError(
            f"{what} with complex values. Take the real part, as after an inverse FFT, or give "
            "the two parts as two channels."
        )
    return array


def principal_axes(rows: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues of rows^T rows / len(rows), and their eigenvectors as columns.

    By a randomised SVD (Halko et al. 2011), which draws from torch's global generator.

    Returns:
        At most `rank` variances in falling order, and the axes (value, rank).
    """
    import torch

    _, singular, axes = torch.svd_lowrank(torch.from_numpy(rows), min(rank, *rows.shape), niter=1)
    return (singular.square() / len(rows)).numpy(), axes.numpy()
