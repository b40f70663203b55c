"""Moment-matching posterior sampling (Rozet et al. 2024, arXiv:2405.13712).

The clean field behind a noisy one is taken to be Gaussian, with the denoiser's mean D and Tweedie's
covariance V = sigma^2 dD/dx. With F the forward map, H its Jacobian and R the noise's covariance,

    D(x, sigma | y) = D + V H' (R + H V H')^-1 (y - F(D))
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from pydantic import Field

from cipbench.diffusion import GuidedSampler, WideningOptions

if TYPE_CHECKING:
    from torch import Generator, Tensor


class Mmps(GuidedSampler):
    """Conditions the denoiser on y, as if what it is unsure of were Gaussian."""

    name = "mmps"
    builds_on = "diffusion-prior"
    needs = GuidedSampler.needs | {"noise"}
    presets = {"smoke": {"steps": 6, "iterations": 2}}

    class SampleOptions(WideningOptions):
        iterations: int = Field(3, ge=1, le=256, description="of the linear solve at each level")
        gmres: bool = Field(True, description="the paper's solver, or one that never overshoots")
        stochastic: bool = Field(True, description="the reverse SDE, or the probability flow")

    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        from cipbench.diffusion import dpm_solver

        options, sigmas, squares = self.sample_options, self.sigmas(), None
        x = self.start(y, sigmas[0], count, generator)
        if not options.gmres:
            squares = self.linearised(self.denoise(x, sigmas[0]), y).row_squares(generator)
        denoise = partial(self.conditioned, y=y, squares=squares)
        return dpm_solver(denoise, x, sigmas, generator=generator if options.stochastic else None)

    def conditioned(
        self, x: Tensor, sigma: Tensor, y: Tensor, squares: Tensor | None = None
    ) -> Tensor:
        """The estimate of a clean field from both x (batch, *x) and y. `squares` is the diagonal
        of H H', which then preconditions the solve."""
        import torch

        options, variance = self.sample_options, sigma**2 / self.temperature(sigma)
        with torch.enable_grad():
            denoised = self.denoise(x := x.detach().requires_grad_(), sigma)

        def covariance(v: Tensor) -> Tensor:
            return variance * torch.autograd.grad(denoised, x, v, retain_graph=True)[0]

        near = self.linearised(mean := denoised.detach(), y)
        scaling = None if squares is None else 1 / (1 + variance * squares)
        return mean - near.update(
            covariance, near.value, options.iterations, scaling, options.gmres
        )
