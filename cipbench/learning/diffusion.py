"""Denoising score matching, and a solver for the probability-flow equation.

A denoiser D(x + sigma e, sigma) estimates x, which gives the score (D - x) / sigma^2.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Generator, Tensor, nn

from cipbench.learning.batches import normal
from cipbench.learning.blocks import per_channel, zeroed
from cipbench.learning.losses import mean_square
from cipbench.learning.networks import Network

STYLE_SIZE = 32
SIGMA_SPREAD = 1.2  # of ln sigma in training
Denoise = Callable[[Tensor, Tensor], Tensor]


def matching_loss(
    denoise: Denoise,
    x: Tensor,
    sigma: Tensor,
    weight: Tensor,
    generator: Generator,
    coarse: float = 0.0,
) -> Tensor:
    """The mean of weight |D - x|^2, with `sigma` and `weight` of shape (batch,)."""
    noisy = torch.addcmul(x, per_channel(sigma, x), normal(x.shape, generator))
    return (mean_square(denoise(noisy, sigma) - x, coarse) * weight).mean()


class Denoiser(nn.Module):
    """D = c_skip x + c_out F(c_in x, y, sigma), for codes of unit variance (Karras et al. 2022).

    With sigma_data = 1 this is their preconditioning. As it falls, F predicts x itself, which
    suits a posterior that is thin in most directions.
    """

    frequencies: Tensor

    def __init__(self, network: Network, sigma_data: float) -> None:
        super().__init__()
        self.network, self.sigma_data = network, sigma_data
        self.level = nn.Sequential(nn.Linear(16, STYLE_SIZE), nn.SiLU())
        self.register_buffer("frequencies", torch.linspace(0.25, 2, 8))
        zeroed(network.head)

    def forward(self, x: Tensor, sigma: Tensor, context: Tensor) -> Tensor:
        angles = sigma.log()[:, None] * self.frequencies
        style = self.level(torch.cat([angles.sin(), angles.cos()], 1))
        sigma = per_channel(sigma, x)
        c_in, c_out = (sigma**2 + 1).rsqrt(), self.weight(sigma).rsqrt()
        return torch.addcmul((1 - c_out**2) * x, c_out, self.network(c_in * x, context, style))

    def loss(
        self, x: Tensor, y: Tensor, sigma_typical: float, generator: Generator, coarse: float = 0.0
    ) -> Tensor:
        sigma = sigma_typical * (SIGMA_SPREAD * normal((len(x),), generator)).exp()
        denoise = partial(self, context=self.network.embed(y))
        return matching_loss(denoise, x, sigma, self.weight(sigma), generator, coarse)

    def weight(self, sigma: Tensor) -> Tensor:
        """1 / c_out^2, which gives F's error the same weight at every level."""
        return 1 + (self.sigma_data / sigma) ** 2


def drowning_level(x: Tensor) -> Tensor:
    """Where sampling starts: noise that drowns the widest direction of a batch of codes."""
    return 6 * (torch.linalg.matrix_norm(x.flatten(1), 2) / len(x) ** 0.5).clamp_min(2)


def noise_levels(largest: float, smallest: float, count: int) -> list[float]:
    """Evenly spaced in sigma^(1/7)."""
    roots = torch.linspace(largest ** (1 / 7), smallest ** (1 / 7), count, dtype=torch.float64)
    return (roots**7).tolist()


def solve(denoise: Denoise, x: Tensor, sigmas: Sequence[float]) -> Tensor:
    """DPM-Solver++(2M) (Lu et al. 2022) from x at sigmas[0], one evaluation a level."""
    levels = [x.new_full((1,), sigma) for sigma in sigmas]
    denoised = target = denoise(x, levels[0])
    for i in range(1, len(sigmas)):
        x = torch.lerp(target, x, sigmas[i] / sigmas[i - 1])
        previous, denoised = denoised, denoise(x, levels[i])
        if i + 1 < len(sigmas):
            ratio = math.log(sigmas[i] / sigmas[i + 1]) / math.log(sigmas[i - 1] / sigmas[i])
            target = torch.lerp(previous, denoised, 1 + ratio / 2)
    return denoised
