"""From noise to a draw, with any denoiser and whatever trained it."""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from cipbench.diffusion.denoiser import Denoise
from cipbench.diffusion.paths import Path, VarianceExploding
from cipbench.learning.batches import normal


def dpm_solver(
    denoise: Denoise, z: Tensor, times: Sequence[float], path: Path | None = None
) -> Tensor:
    """DPM-Solver++(2M) (Lu et al. 2022) for the probability-flow equation: of second order, with
    one evaluation at each time. With u = z_t / alpha, r the ratio and D extrapolated in ln r,

        u' = D + (r' / r) (u - D)

    Args:
        z: (batch, *z), at the first of the falling `times`.
        path: The denoiser's; by default z + t e.

    Returns:
        The denoiser's estimate at the last time.
    """
    path = path or VarianceExploding()
    ratios, alphas = [path.ratio(t) for t in times], [path.alpha(t) for t in times]
    u, levels = z / alphas[0], [z.new_full((1,), t) for t in times]
    denoised = target = denoise(z, levels[0])
    for i in range(1, len(times)):
        u = torch.lerp(target, u, ratios[i] / ratios[i - 1])
        previous, denoised = denoised, denoise(u if alphas[i] == 1 else alphas[i] * u, levels[i])
        if i + 1 < len(times):
            ahead = math.log(ratios[i] / ratios[i + 1]) / math.log(ratios[i - 1] / ratios[i])
            target = torch.lerp(previous, denoised, 1 + ahead / 2)
    return denoised


def ancestral_step(
    z: Tensor, denoised: Tensor, sigma: float, lower: float, generator: Generator
) -> Tensor:
    """A draw at the level `lower`, given z (batch, *z) at `sigma` and its estimate D without noise
    (Ho et al. 2020), on the path z + sigma e:

        D + (lower / sigma)^2 (z - D) + (lower / sigma) sqrt(sigma^2 - lower^2) e
    """
    spread = lower / sigma * (sigma**2 - lower**2) ** 0.5
    return torch.lerp(denoised, z, (lower / sigma) ** 2) + spread * normal(z.shape, generator)
