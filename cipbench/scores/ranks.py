"""Calibration: for an exact sampler the truth is one more draw, so its rank is uniform."""

import numpy as np
import torch
from scipy.special import smirnov
from torch import Tensor

from cipbench.scores.errors import in_pieces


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


def coverage(errors: Tensor, level: float) -> Tensor:
    """(value,): whether the truth lies in the central interval of draws (value, draw) less it.

    Its rank is spread evenly over the places that it could take, ties included. An exact sampler
    then covers `level` on average, at any number of draws and also where a value never varies.
    """
    counts = [torch.stack([(e < 0).sum(1), (e <= 0).sum(1) + 1]) for (e,) in in_pieces(errors)]
    places = torch.cat(counts, 1).double() / (errors.shape[1] + 1)
    return (places.clamp((1 - level) / 2, (1 + level) / 2).diff(dim=0) / places.diff(dim=0))[0]


def roughness(fields: Tensor) -> Tensor:
    """The sum of squared steps between neighbouring pixels of (channel, rows, columns, draw)."""
    down, across = (fields.diff(dim=axis).square_().sum((0, 1, 2)) for axis in (1, 2))
    return down + across
