"""Calibration: for an exact sampler the truth is one more draw, so its rank is uniform."""

import numpy as np
from scipy.special import smirnov

from cipbench.scores.proper import CACHED_VALUES


def rank(values: np.ndarray, rng: np.random.Generator) -> float:
    """The place of values[0] among all the values: uniform on (0, 1), ties broken at random."""
    below, equal = np.sum(values < values[0]), np.sum(values == values[0])
    return float((below + rng.random() * equal) / len(values))


def uniformity(ranks: np.ndarray) -> dict[str, float]:
    """A Kolmogorov-Smirnov test. `miss` is the largest gap from the uniform distribution."""
    count = len(ranks)
    gaps = np.sort(ranks) - np.arange(count) / count
    miss = float(max(gaps.max(), 1 / count - gaps.min()))
    p_value = min(1.0, 2 * float(smirnov(count, min(miss, 1.0))))
    return {"miss": miss, "mean_rank": float(ranks.mean()), "p_value": p_value}


def roughness(fields: np.ndarray) -> np.ndarray:
    """The sum of squared steps between neighbouring pixels, (batch, ..., rows, columns)."""
    size, sums = max(CACHED_VALUES // fields[0].size, 1), np.zeros(len(fields))
    for start in range(0, len(fields), size):
        some = fields[start : start + size]
        for axis in (-2, -1):
            steps = np.diff(some, axis=axis).reshape(len(some), -1)
            sums[start : start + size] += np.vecdot(steps, steps)
    return sums
