"""The minibatch discriminator (Adler and Öktem 2018).

W = E[(D(x, g2, y) + D(g1, x, y)) / 2 - D(g1, g2, y)], for two draws g1, g2 given one y.
A generator that ignores its noise shows the critic two equal fields, which no real pair does.
"""

import torch
from torch import Generator, Tensor

from cipbench.learning.networks.blocks import Modulation
from cipbench_cwgan.gan import GanModel


def pair_up(x: Tensor, g1: Tensor, g2: Tensor) -> tuple[Tensor, Tensor]:
    """Real and generated pairs. Alternate rows put x first and second: W at half the cost."""
    real = torch.cat([x, g2], 1)
    real[1::2] = torch.cat([g1[1::2], x[1::2]], 1)
    return real, torch.cat([g1, g2], 1)


class PairGan(GanModel):
    slots, penalises_y, drift, noise_field = 2, False, 1e-3, True
    generator_norm, critic_norm = Modulation, None

    def real_and_fake(self, x: Tensor, y: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        return pair_up(x, *self.generate(torch.cat([y, y]), generator).chunk(2))
