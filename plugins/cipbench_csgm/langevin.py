"""Annealed Langevin dynamics, and the rules for its settings (Song and Ermon 2020)."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import ndtr
from torch import Generator, Tensor

from cipbench.learning import normal

OUTERMOST = 2048  # points searched for the largest distance


def anneal(
    score: Callable[[Tensor, float], Tensor],
    shape: tuple[int, ...],
    sigmas: Sequence[float],
    steps: int,
    epsilon: float,
    generator: Generator,
) -> Tensor:
    x = torch.rand(shape, generator=generator, device=generator.device)
    for sigma in sigmas:
        alpha = epsilon * (sigma / sigmas[-1]) ** 2  # the paper's Algorithm 1 omits the square
        for _ in range(steps):
            x = x + alpha * score(x, sigma) + math.sqrt(2 * alpha) * normal(shape, generator)
    return x + sigmas[-1] ** 2 * score(x, sigmas[-1])


def largest_distance(points: Tensor) -> float:
    """sigma_1. Its ends lie far from the mean, so only the outermost points are compared."""
    centred = (points - points.mean(0)).flatten(1)
    outer = centred[centred.norm(dim=1).topk(min(OUTERMOST, len(points))).indices]
    return float(torch.cdist(outer, outer).max())


def level_count(sigma_max: float, sigma_min: float, dimension: int) -> int:
    """L, such that each level's noise overlaps the typical radii of the next by one half."""

    def overlap(ratio: float) -> float:
        centre = math.sqrt(2 * dimension) * (ratio - 1)
        return ndtr(centre + 3 * ratio) - ndtr(centre - 3 * ratio) - 0.5

    ratio = brentq(overlap, 1, 100)
    return max(round(1 + math.log(sigma_max / sigma_min) / math.log(ratio)), 2)


def step_size(sigmas: Sequence[float], steps: int) -> float:
    """epsilon, such that `steps` steps bring a level's variance nearest to its target."""
    ratio = sigmas[0] / sigmas[1]
    relative = np.geomspace(1e-4, 0.99, 20_000)  # epsilon / sigma_L^2
    q = 1 - relative
    v = 2 * relative / (1 - q**2)
    variance = q ** (2 * steps) * (ratio**2 - v) + v
    return float(relative[np.abs(variance - 1).argmin()] * sigmas[-1] ** 2)
