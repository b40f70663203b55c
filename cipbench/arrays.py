"""Checks on the arrays that plugins return."""

import numpy as np
from numpy.typing import ArrayLike

from cipbench.errors import RunError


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
