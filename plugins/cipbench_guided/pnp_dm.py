"""Plug-and-play diffusion models (Wu et al. 2024, arXiv:2405.18782).

A Gibbs sampler for p(x) N(z; x, r^2 I) p(y | z), with a falling r. Given z, x is a draw of the
reverse diffusion from the level r. It is exact only as r goes to zero, where it mixes slowly.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from cipbench.diffusion import GuidedSampler, WideningOptions

if TYPE_CHECKING:
    from torch import Generator, Tensor


class PnpDm(GuidedSampler):
    """A split Gibbs sampler, which draws from the data and from the prior in turn."""

    name = "pnp-dm"
    builds_on = "diffusion-prior"
    needs = GuidedSampler.needs | {"noise"}
    presets = {"smoke": {"steps": 6, "iterations": 2, "sde_steps": 2}}

    class SampleOptions(WideningOptions):
        sde_steps: int = Field(4, ge=1, le=1000, description="network evaluations in a sweep")
        iterations: int = Field(8, ge=1, le=256, description="of each least-squares solve")

    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        from cipbench.diffusion import dpm_solver

        options, radii = self.sample_options, self.sigmas()
        fit_data = self.data_step(y, options.iterations, generator)
        x = self.denoise(self.start(y, radii[0], count, generator), radii[0])
        for radius in radii:
            sigmas = self.below(radius, options.sde_steps)
            x = dpm_solver(self.denoise, fit_data(x, radius), sigmas, generator=generator)
        return x
