"""The contrast between a region and its background (Adler and Öktem 2018)."""

import numpy as np


def contrasts(fields: np.ndarray, region: np.ndarray, background: np.ndarray) -> np.ndarray:
    """mean(region) - mean(background) of each field, for boolean masks of one field's shape."""
    return fields[..., region].mean(-1, float) - fields[..., background].mean(-1, float)


def interval(values: np.ndarray, level: float) -> tuple[float, float]:
    """The central interval. The k-th of M draws lies at k / (M + 1), so that one more draw
    falls inside with probability `level`; the usual quantiles cover too little."""
    low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], method="weibull")
    return float(low), float(high)
