"""The full gradient penalty and conditional instance normalisation (Ray et al. 2022, 2023).

Only x is interpolated, but the penalty's norm is over the gradients in x and y.
"""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from cipbench.learning import per_channel
from cipbench.learning.networks.blocks import instance_moments, layer_norm
from cipbench_cwgan.gan import GanModel


class ConditionalInstanceNorm(nn.Module):
    """ELU(A z + a) IN(h) + ELU(B z + b). A vector has no pixels, so it is normalised whole."""

    def __init__(self, width: int, style_size: int) -> None:
        super().__init__()
        self.affine = nn.Linear(style_size, 2 * width)
        nn.init.ones_(self.affine.bias[:width])

    def forward(self, h: Tensor, z: Tensor) -> Tensor:
        scale, shift = per_channel(F.elu(self.affine(z)), h).chunk(2, 1)
        if h.ndim == 2:
            return torch.addcmul(shift, layer_norm(h), scale)
        _, centred, inverse_sd = instance_moments(h)
        return torch.addcmul(shift, centred, scale * inverse_sd)


class LayerNorm(nn.Module):
    """Over the channels and pixels of each example, so that the penalty stays per example."""

    def __init__(self, width: int, style_size: int) -> None:
        super().__init__()

    def forward(self, h: Tensor, style: None) -> Tensor:
        cells = h.permute(0, 2, 3, 1)  # the order in memory
        return layer_norm(cells).permute(0, 3, 1, 2)


class FullPenaltyGan(GanModel):
    slots, penalises_y, drift, noise_field = 1, True, 0.0, False
    generator_norm, critic_norm = ConditionalInstanceNorm, LayerNorm

    def real_and_fake(self, x: Tensor, y: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        return x, self.generate(y, generator)
