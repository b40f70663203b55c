"""Decoupled annealing posterior sampling (Zhang et al. 2024, arXiv:2407.01521).

At each level, the probability-flow equation takes x to a clean field c. The next x is a draw from
p(y | z) N(z; c, r^2 I), plus fresh noise of the next level.
"""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

from pydantic import Field

from cipbench.diffusion import GuidedSampler, WideningOptions

if TYPE_CHECKING:
    from torch import Generator, Tensor


class Daps(GuidedSampler):
    """Denoises fully, fits the data, and adds less noise back each time."""

    name = "daps"
    builds_on = "diffusion-prior"
    needs = GuidedSampler.needs | {"noise"}
    presets = {"smoke": {"steps": 6, "iterations": 2}}

    class SampleOptions(WideningOptions):
        ode_steps: int = Field(3, ge=1, le=100, description="network evaluations at each level")
        iterations: int = Field(8, ge=1, le=256, description="of each least-squares solve")
        radius: float = Field(1.0, gt=0, description="r, as a multiple of the level")

    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        from cipbench.diffusion import dpm_solver
        from cipbench.learning import normal

        options, sigmas = self.sample_options, self.sigmas()
        fit_data = self.data_step(y, options.iterations, generator)
        x = self.start(y, sigmas[0], count, generator)
        for sigma, lower in pairwise([*sigmas, 0.0]):
            clean = dpm_solver(self.denoise, x, self.below(sigma, options.ode_steps))
            x = fit_data(clean, options.radius * sigma) + lower * normal(x.shape, generator)
        return x
