"""Distances between two sets of draws in the Euclidean norm. Each set is (value, draw)."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from cipbench.interfaces.constant import Constant
from cipbench.scores.errors import evenly, sort
from cipbench.support.seeds import stream

MOST_PAIRED = 512  # draws of each set, so that the cost of all pairs stops growing
DIRECTIONS = 64


class Pairwise:
    """The distances within the draws X, within the reference's R, and across. Both are less the
    truth x."""

    def __init__(self, draws: Tensor, reference: Tensor | None = None) -> None:
        self._to_truth = draws.square().sum(0).sqrt().double().mean()
        own = _thinned(draws)
        self._distances = [between(own)]
        if reference is not None:
            self._distances += [between(own, exact := _thinned(reference)), between(exact)]

    def expectations(self) -> Tensor:
        """As `proper.expectations`, for the whole norm: (term,)."""
        return torch.stack([self._to_truth, *(d.mean().double() for d in self._distances)])

    def mmd(self) -> float:
        """The unbiased squared maximum mean discrepancy (Gretton et al. 2012). The kernel is
        exp(-d^2 / (2 h^2)), with h the median distance within R."""
        width = self._distances[2].median()
        own, across, exact = ((d / width).square_().div_(-2).exp_().mean() for d in self._distances)
        return float(own + exact - 2 * across)


def between(a: Tensor, b: Tensor | None = None) -> Tensor:
    """Every |a_i - b_j| as a vector; without `b`, every |a_i - a_j| with i != j."""
    # |u - v|^2 = |u|^2 + |v|^2 - 2 u.v loses digits unless the points lie around the origin.
    centre = a.mean(1, keepdim=True)
    u = a - centre
    v = u if b is None else b - centre
    products, count = u.T @ v, a.shape[1]
    own, other = [products.diagonal()] * 2 if b is None else (w.square().sum(0) for w in (u, v))
    squares = (own[:, None] + other).sub_(products, alpha=2).flatten()
    if b is None:  # between one entry of the diagonal and the next
        squares = squares[1:].view(count - 1, count + 1)[:, :-1].flatten()
    return squares.clamp_min_(0).sqrt_()


def sliced_wasserstein(draws: Tensor, reference: Tensor) -> float:
    """The root mean square of the 2-Wasserstein distance along fixed random directions (Bonneel et
    al. 2015). Each set's quantile function is a staircase, so the integral is a sum."""
    axes, counts = directions(len(draws)).like(draws), (draws.shape[1], reference.shape[1])
    steps = np.union1d(*(np.arange(count + 1) * math.prod(counts) // count for count in counts))
    own, exact = (
        sort(axes @ points)[:, steps[:-1] // other]
        for points, other in zip((draws, reference), counts[::-1], strict=True)
    )
    widths = draws.new_tensor(np.diff(steps) / steps[-1])
    return float(((own - exact).square() @ widths).mean().sqrt())


@cache
def directions(size: int) -> Constant:
    axes = stream("directions").standard_normal((DIRECTIONS, size), np.float32)
    return Constant(axes / np.linalg.norm(axes, axis=1, keepdims=True))


def _thinned(draws: Tensor) -> Tensor:
    count = draws.shape[1]
    return draws if count <= MOST_PAIRED else draws[:, evenly(count, MOST_PAIRED)]
