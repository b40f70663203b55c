"""A problem's true denoiser, with which a row's error is its sampler's alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cipbench.diffusion import DiffusionPrior

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from cipbench import TrainingData

SMALLEST_LEVEL = 0.02  # of the sd of x


class ExactPrior(DiffusionPrior):
    """The true denoiser of the prior, where the problem has one."""

    name = "exact-prior"
    needs = frozenset({"denoiser"})

    def fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        """The pairs give only the range of levels, and the field that sampling starts around."""
        import torch

        from cipbench.diffusion import Denoiser

        x = torch.as_tensor(data.x[:1024], device=self.device)
        self.centre, self.scale = x.mean(0), float(x.var(0).mean().sqrt())
        largest = float(Denoiser.largest_sigma((x - self.centre) / self.scale))
        self.sigma_range = largest * self.scale, SMALLEST_LEVEL * self.scale

    def denoise(self, x: Tensor, sigma: Tensor | float) -> Tensor:
        from cipbench.diffusion.denoiser import levels

        self.meter.counts["network_evaluations"] += len(x)
        return self.problem.denoise(x, levels(sigma, x))
