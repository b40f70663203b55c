"""azula's MMPS, on cipbench's denoiser, physics and levels."""

from typing import Literal

import torch
from azula import sample
from azula.denoise import Denoiser, DiracPosterior
from azula.guidance import MMPSDenoiser
from azula.linalg.covariance import IsotropicCovariance

from cipbench.diffusion import GuidedSampler, LevelOptions

SAMPLERS = {"ddpm": sample.DDPMSampler, "ddim": sample.DDIMSampler, "multistep": sample.xEABSampler}


class Flat(Denoiser):
    def __init__(self, method):
        super().__init__()
        self.method = method

    def schedule(self, t):
        top, bottom = (sigma ** (1 / 7) for sigma in self.method.base.sigmas(2))
        return torch.ones_like(t), (bottom + t * (top - bottom)) ** 7

    def forward(self, x, t):
        fields = x.view(-1, *self.method.problem.x.shape)
        return DiracPosterior(self.method.denoise(fields, self.schedule(t)[1].view(1)).flatten(1))


class AzulaMmps(GuidedSampler):
    name = "azula-mmps"
    builds_on = "diffusion-prior"

    class SampleOptions(LevelOptions):
        iterations: int = 1
        sampler: Literal["ddpm", "ddim", "multistep"] = "ddpm"

    def denoiser(self, y):
        def forward(x):
            return self.problem.forward(x.view(-1, *self.problem.x.shape)).flatten(1)

        noise = IsotropicCovariance(torch.tensor(float(self.problem.noise.sd) ** 2))
        iterations = self.sample_options.iterations
        return MMPSDenoiser(Flat(self), y.flatten(), forward, noise, iterations=iterations)

    def draw(self, y, count, generator):
        denoiser, options = self.denoiser(y), self.sample_options
        sampler = SAMPLERS[options.sampler](denoiser, steps=options.steps - 1, silent=True)
        x = self.base.start(self.sigmas()[0], count, generator)
        return denoiser(sampler(x.flatten(1)), torch.tensor(0.0)).mean.view(x.shape)
