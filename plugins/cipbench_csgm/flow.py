"""Conditional flow matching (Lipman et al. 2023, arXiv:2210.02747).

With t uniform and z_t = (1 - t) z + t e, it regresses the velocity e - z. That error is a
denoiser's, at the level t / (1 - t) and divided by t. Here e has the sd `sigma_typical`.
"""

import torch
from torch import Generator, Tensor

from cipbench.diffusion import LinearPath
from cipbench.learning import normal
from cipbench_csgm import Csgm
from cipbench_csgm.score_model import ScoreModel

PATH = LinearPath()
MARGIN = 1e-3  # keeps t from 0 and 1, where the weight and the level have no bound


class FlowModel(ScoreModel):
    def loss(self, z: Tensor, y: Tensor, generator: Generator) -> Tensor:
        t = torch.special.ndtr(normal((len(z),), generator)).clamp(MARGIN, 1 - MARGIN)
        sigma, block = self.options.sigma_typical * PATH.ratio(t), self.options.block_loss
        return self.denoiser.errors(sigma, z, y, generator, block, weight=t**-2).mean()

    def sigmas(self, sampling: Csgm.SampleOptions) -> list[float]:
        """Even steps in t."""
        unit = self.options.sigma_typical
        times = PATH.times(float(self.sigma_max) / unit, sampling.sigma_min / unit, sampling.steps)
        return [unit * PATH.ratio(t) for t in times]
