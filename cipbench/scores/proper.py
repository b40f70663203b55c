"""Proper scoring rules (Gneiting and Raftery 2007), with unbiased pair terms.

Draws are (draws, values) and the truth is (values,), all float64.
"""

import numpy as np

BLOCK = 512  # rows and columns of the distance matrix held at once
CACHED_VALUES = 2**16  # that a pass over the draws takes at a time


def mean_distance(a: np.ndarray, b: np.ndarray | None = None) -> float:
    """The mean of |a_i - b_j|; without `b`, of |a_i - a_j| over the M (M - 1) pairs i != j."""
    # |u - v|^2 = |u|^2 + |v|^2 - 2 u.v loses digits unless the points lie around the origin.
    centre = a.mean(0)
    u = a - centre
    v = u if b is None else b - centre
    u_squares, v_squares = np.einsum("ij,ij->i", u, u), np.einsum("ij,ij->i", v, v)
    total = 0.0
    for i in range(0, len(u), BLOCK):
        for j in range(i if b is None else 0, len(v), BLOCK):
            squares = u[i : i + BLOCK] @ v[j : j + BLOCK].T
            squares *= -2
            squares += u_squares[i : i + BLOCK, None]
            squares += v_squares[j : j + BLOCK]
            if b is None and i == j:
                np.fill_diagonal(squares, 0)
            mirrored = 2 if b is None and i != j else 1
            total += mirrored * np.sqrt(squares.clip(0, out=squares), out=squares).sum()
    return float(total / (len(u) * (len(v) - (b is None))))


def energy_score(draws: np.ndarray, truth: np.ndarray, within: float) -> float:
    """E|X - x| - E|X - X'| / 2, given `within` = mean_distance(draws)."""
    return float(np.linalg.norm(draws - truth, axis=1).mean() - within / 2)


def energy_distance(draws: np.ndarray, reference: np.ndarray, within: float) -> float:
    """2 E|X - R| - E|X - X'| - E|R - R'|. Being unbiased, it can fall just below zero."""
    return 2 * mean_distance(draws, reference) - within - mean_distance(reference)


def crps(draws: np.ndarray, truth: np.ndarray) -> float:
    """The energy score of each value alone, averaged. Sorting makes the pair term linear."""
    count = len(draws)
    weights = (2 * np.arange(count) - count + 1) / (count * (count - 1))
    total, width = 0.0, max(CACHED_VALUES // count, 8)
    for start in range(0, len(truth), width):
        some = slice(start, start + width)
        errors = np.ascontiguousarray((draws[:, some] - truth[some]).T)
        errors.sort()
        total += np.abs(errors).sum() / count - (errors @ weights).sum()
    return float(total / len(truth))
