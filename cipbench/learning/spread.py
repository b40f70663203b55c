"""Rescales drawn residuals, band by band, until they are as large as true ones."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

BLURS = (5, 13)  # pixels, which part the bands
LEVEL = 0.9  # of the intervals that are to hold
ROUNDS = 4  # bands overlap, so a factor on one also moves the others
MOST_VALUES = 2**20  # that a quantile is taken of


def bands(residuals: Tensor, count: int) -> Tensor:
    """Parts that add up to the residuals, from fine to coarse, on a last axis. The contrast of a
    region depends on the coarse ones alone."""
    blurred = [residuals]
    for side in BLURS[: count - 1]:
        padded = F.pad(residuals, [side // 2] * 4, "replicate")
        blurred.append(F.avg_pool2d(F.avg_pool2d(padded, (side, 1), 1), (1, side), 1))
    return torch.stack([*(a - b for a, b in pairwise(blurred)), blurred[-1]], -1)


def rescaled(residuals: Tensor, factors: Tensor) -> Tensor:
    """(batch, ...), with a factor on each band."""
    return (bands(residuals, len(factors)) * factors).sum(-1)


def matching_factors(true: Tensor, drawn: Tensor, count: int, scale: Tensor | None) -> Tensor:
    """The factors (count,) that give each band of `drawn` the size that it has in `true`.

    Args:
        scale: The local scale that both are in units of, if any, in their shape. A size is then the
            half-width of the 90% interval, and not the root mean square. Such residuals have a few
            huge values, where the scale was far too small, and those would widen everything.
    """

    def sizes(residuals: Tensor) -> Tensor:
        values = bands(residuals, count).flatten(0, -2)
        if scale is None:
            return values.square().mean(0).sqrt()
        weights = varying(scale) if scale.ndim > 2 else torch.ones_like(scale)
        return quantile(values.abs(), weights, LEVEL)

    wanted, factors = sizes(true), true.new_ones(count)
    for _ in range(ROUNDS if count > 1 else 1):
        found = sizes(rescaled(drawn, factors))
        factors = factors * torch.where(found > 0, wanted / found, 1)
    return factors


def varying(scale: Tensor) -> Tensor:
    """Weights against places that hardly vary, such as air, which may be most of a field."""
    return scale / (scale + scale.mean())


def quantile(values: Tensor, weights: Tensor, level: float) -> Tensor:
    """Of each column of `values` (place, column), with a weight for each place."""
    every = slice(None, None, len(values) // MOST_VALUES * 2 + 1)  # an odd step meets each column
    values, order = values[every].sort(0)
    below = weights.flatten()[every].double()[order].cumsum(0)
    return values.gather(0, (below < level * below[-1]).sum(0, keepdim=True))[0]
