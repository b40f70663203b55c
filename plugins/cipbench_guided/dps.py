"""Diffusion posterior sampling (Chung et al. 2022, arXiv:2209.14687).

Ancestral sampling of the prior, with a push along the gradient of log p(y | D(x, sigma)).
"""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

from pydantic import Field

from cipbench.diffusion import GuidedSampler, LevelOptions

if TYPE_CHECKING:
    from torch import Generator, Tensor


class Dps(GuidedSampler):
    """A diffusion prior, pushed towards y along the gradient of the likelihood."""

    name = "dps"
    builds_on = "diffusion-prior"
    presets = {"smoke": {"steps": 8}}

    class SampleOptions(LevelOptions):
        weight: float = Field(1.0, ge=0, description="of the guidance; 0 draws from the prior")

    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        import torch

        from cipbench.diffusion import ancestral_step
        from cipbench.learning import per_channel

        sigmas, weight = self.sigmas(), self.sample_options.weight
        x = self.start(y, sigmas[0], count, generator)
        for sigma, lower in pairwise(sigmas):
            with torch.enable_grad():
                denoised = self.denoise(x.requires_grad_(), sigma)
                [gradient] = torch.autograd.grad(self.log_likelihood(denoised, y).sum(), x)
            # Early on D is a poor stand-in for x, and a sharp likelihood would throw x far off.
            # So no push is longer than the noise that this step removes.
            variance = sigma**2 - lower**2
            longest = (x[0].numel() / variance) ** 0.5 / gradient.flatten(1).norm(dim=1)
            push = variance * per_channel(longest.clamp_max(weight), x) * gradient
            x = ancestral_step(x, denoised, sigma, lower, generator) + push
        return self.denoise(x, sigmas[-1])
