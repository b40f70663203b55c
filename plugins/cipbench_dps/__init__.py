"""Diffusion posterior sampling (Chung et al. 2022, arXiv:2209.14687).

Ancestral sampling of the prior, with a push along the gradient of log p(y | D(z, sigma)).
"""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

from pydantic import Field

from cipbench import Method, Options, hookimpl
from cipbench.diffusion import GuidedSampler

if TYPE_CHECKING:
    from torch import Generator, Tensor


class Dps(GuidedSampler):
    """A diffusion model of the prior, guided towards y by the physics."""

    name = "dps"
    builds_on = "diffusion-prior"
    presets = {"smoke": {"steps": 8}}

    class SampleOptions(Options):
        weight: float = Field(1.0, ge=0, description="of the guidance; 0 draws from the prior")
        steps: int = Field(64, ge=2, le=10**4, description="each costs a solve and its adjoint")

    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        import torch

        from cipbench.diffusion import ancestral_step
        from cipbench.learning import normal, per_channel

        prior, options = self.base, self.sample_options
        sigmas = prior.sigmas(options.steps)
        z = sigmas[0] * normal((count, *prior.shape), generator)
        for sigma, lower in pairwise(sigmas):
            with torch.enable_grad():
                denoised = prior.denoise(z.requires_grad_(), z.new_full((1,), sigma))
                [gradient] = torch.autograd.grad(self.log_likelihood(denoised, y).sum(), z)
            # Early on D is a poor stand-in for z, and a sharp likelihood would throw z far off.
            # So no push is longer than the noise that this step removes.
            variance = sigma**2 - lower**2
            longest = (z[0].numel() / variance) ** 0.5 / gradient.flatten(1).norm(dim=1)
            push = variance * per_channel(longest.clamp_max(options.weight), z) * gradient
            z = ancestral_step(z, denoised, sigma, lower, generator) + push
        return prior.denoise(z, z.new_full((1,), sigmas[-1]))


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Dps]
