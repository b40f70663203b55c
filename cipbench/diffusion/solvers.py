"""From noise to a draw, with any denoiser and whatever trained it."""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from cipbench.diffusion.denoiser import Denoise
from cipbench.diffusion.paths import Path, VarianceExploding
from cipbench.learning.batches import normal


def dpm_solver(
    denoise: Denoise,
    z: Tensor,
    times: Sequence[float],
    path: Path | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """DPM-Solver++(2M) (Lu et al. 2022) for the probability-flow equation: of second order, with
    one evaluation at each time. With u = z_t / alpha, r the ratio and D extrapolated in ln r,

        u' = D + (r' / r) (u - D)

    Args:
        z: (batch, *z), at the first of the falling `times`.
        path: The denoiser's; by default z + t e.
        generator: With one it solves the reverse SDE, by an `ancestral_step` towards that D.

    Returns:
        The denoiser's estimate at the last time.
    """
    path = path or VarianceExploding()
    ratios, alphas = [path.ratio(t) for t in times], [path.alpha(t) for t in times]
    u, levels = z / alphas[0], [z.new_full((1,), t) for t in times]
    denoised = previous = denoise(z, levels[0])
    for i in range(1, len(times)):
        target = extrapolated(previous, denoised, ratios, i - 1)
        if generator is None:
            u = torch.lerp(target, u, ratios[i] / ratios[i - 1])
        else:
            u = ancestral_step(u, target, ratios[i - 1], ratios[i], generator)
        previous, denoised = denoised, denoise(u if alphas[i] == 1 else alphas[i] * u, levels[i])
    return denoised


def extrapolated(previous: Tensor, denoised: Tensor, sigmas: Sequence[float], i: int) -> Tensor:
    """D half way through the step from `sigmas[i]`, from its values there and one level before."""
    if i == 0:
        return denoised
    ahead = math.log(sigmas[i] / sigmas[i + 1]) / math.log(sigmas[i - 1] / sigmas[i])
    return torch.lerp(previous, denoised, 1 + ahead / 2)


def ancestral_moments(
    z: Tensor, denoised: Tensor, sigma: float, lower: float
) -> tuple[Tensor, float]:
    """The mean and sd at the level `lower`, given z (batch, *z) at `sigma` and its clean
    estimate D (Ho et al. 2020), on the path z + sigma e:

        D + (lower / sigma)^2 (z - D),        (lower / sigma) sqrt(sigma^2 - lower^2)
    """
    kept = (lower / sigma) ** 2
    return torch.lerp(denoised, z, kept), (kept * (sigma**2 - lower**2)) ** 0.5


def ancestral_step(
    z: Tensor, denoised: Tensor, sigma: float, lower: float, generator: Generator
) -> Tensor:
    """A draw with the `ancestral_moments`."""
    mean, sd = ancestral_moments(z, denoised, sigma, lower)
    return mean.add(normal(z.shape, generator), alpha=sd)
