"""A denoiser, and denoising score matching (Vincent 2011; Karras et al. 2022).

D(z + sigma e, sigma) estimates z, and so gives the score of the noisy data, (D - z_t) / sigma^2.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from cipbench.diffusion.paths import Path, VarianceExploding
from cipbench.learning.batches import normal, per_channel
from cipbench.learning.networks.blocks import zeroed
from cipbench.learning.networks.network import Network
from cipbench.learning.training.trainer import mean_square

SIGMA_SPREAD = 1.2  # the sd of ln sigma in training
Denoise = Callable[[Tensor, Tensor], Tensor]
"""From z_t (batch, *z) and t (batch,) or (1,), to an estimate of z."""


class Denoiser(nn.Module):
    """D = (1 - c^2) z_t + c F(z_t / sqrt(sigma^2 + 1), y, sigma), with c^2 = sigma^2 / (sigma^2 +
    sigma_data^2), for z of unit variance. On another path, z_t / alpha and its ratio stand in.

    Args:
        network: F, which takes z and a style of `STYLE_SIZE`.
        sigma_data: At 1 this is the preconditioning of Karras et al. As it falls, F predicts z
            itself, which suits a posterior that is thin in most directions.
        path: By default z + t e.
        slopes: Whether F is also given a field's differences down and across, in units of sigma.
            It then takes three times the channels. Noise that is faint beside the picture is of
            unit size there, at any level and in any precision.
    """

    STYLE_SIZE = 32
    frequencies: Tensor

    def __init__(
        self, network: Network, sigma_data: float, path: Path | None = None, slopes: bool = False
    ) -> None:
        super().__init__()
        self.slopes = slopes
        self.network, self.sigma_data, self.path = network, sigma_data, path or VarianceExploding()
        self.level = nn.Sequential(nn.Linear(16, self.STYLE_SIZE), nn.SiLU())
        self.register_buffer("frequencies", torch.linspace(0.25, 2, 8))
        zeroed(network.head)

    def forward(self, z: Tensor, t: Tensor, context: Tensor) -> Tensor:
        """z_t (batch, *z), t (batch,) or (1,), and `network.embed(y)` -> (batch, *z)."""
        if isinstance(alpha := self.path.alpha(t), Tensor):
            z = z / per_channel(alpha, z)
        return self._denoise(z, self.path.ratio(t), context)

    def loss(
        self, z: Tensor, y: Tensor, sigma_typical: float, generator: Generator, block: float = 0.0
    ) -> Tensor:
        """E |D - z|^2 / c^2, which weighs F's error alike at every level, with a log-normal sigma
        whose median is `sigma_typical`. `block` is as in `mean_square`."""
        sigma = sigma_typical * (SIGMA_SPREAD * normal((len(z),), generator)).exp()
        return self.errors(sigma, z, y, generator, block).mean()

    def errors(
        self,
        sigma: Tensor,
        z: Tensor,
        y: Tensor,
        generator: Generator,
        block: float = 0.0,
        weight: Tensor | None = None,
    ) -> Tensor:
        """Its terms (batch,) at the levels `sigma`, with any `weight` in place of 1 / c^2."""
        denoise = partial(self._denoise, context=self.network.embed(y))
        weight = self._weight(sigma) if weight is None else weight
        return _squares(denoise, z, sigma, generator, block) * weight

    @staticmethod
    def largest_sigma(z: Tensor) -> Tensor:
        """Where sampling starts: six times the sd of a batch along its widest direction."""
        return 6 * (torch.linalg.matrix_norm(z.flatten(1), 2) / len(z) ** 0.5).clamp_min(2)

    def _denoise(self, z: Tensor, sigma: Tensor, context: Tensor) -> Tensor:
        angles = sigma.log()[:, None] * self.frequencies
        style = self.level(torch.cat([angles.sin(), angles.cos()], 1))
        sigma = per_channel(sigma, z)
        c_in, c_out = (sigma**2 + 1).rsqrt(), self._weight(sigma).rsqrt()
        seen = torch.cat([c_in * z, *_slopes(z / sigma)], 1) if self.slopes else c_in * z
        return torch.addcmul((1 - c_out**2) * z, c_out, self.network(seen, context, style))

    def _weight(self, sigma: Tensor) -> Tensor:
        return 1 + (self.sigma_data / sigma) ** 2


def levels(sigma: Tensor | float, like: Tensor) -> Tensor:
    """A number, or a tensor with one level or one for each row, as (1,) or (batch,)."""
    return sigma.to(like).reshape(-1) if isinstance(sigma, Tensor) else like.new_full((1,), sigma)


def _slopes(fields: Tensor) -> list[Tensor]:
    """Near unit noise they are linear, and an edge of any height stays under 4."""
    steps = (F.pad(fields.diff(dim=2), (0, 0, 0, 1)), F.pad(fields.diff(dim=3), (0, 1)))
    return [4 * step * (step * step + 36).rsqrt() for step in steps]


def matching_loss(
    denoise: Denoise,
    z: Tensor,
    sigma: Tensor,
    weight: Tensor,
    generator: Generator,
    block: float = 0.0,
) -> Tensor:
    """The mean of weight |D(z + sigma e, sigma) - z|^2, with `sigma` and `weight` (batch,)."""
    return (_squares(denoise, z, sigma, generator, block) * weight).mean()


def _squares(
    denoise: Denoise, z: Tensor, sigma: Tensor, generator: Generator, block: float
) -> Tensor:
    noisy = torch.addcmul(z, per_channel(sigma, z), normal(z.shape, generator))
    return mean_square(denoise(noisy, sigma) - z, block)
