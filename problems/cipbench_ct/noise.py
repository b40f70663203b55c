from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from cipbench import Noise

if TYPE_CHECKING:
    import torch


class PoissonNoise(Noise):
    """Photon counts. With a `gain`, that many times fewer photons each count for that many."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain

    def sample(self, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.gain * rng.poisson(clean / self.gain)

    def resample(self, clean: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        import torch

        if self.gain == 1:
            return torch.poisson(clean, generator)
        return self.gain * torch.poisson(clean / self.gain, generator)

    def log_likelihood(self, clean: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        # Measured from a perfect fit, so that float32 keeps the digits that matter.
        return (y.xlogy(clean / y.clamp_min(1)) - (clean - y)).flatten(1).sum(1) / self.gain

    def misfit(self, y: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
        """In the logarithm, which is linear in the image. Given n counts, the log of their rate has
        the mean digamma(n) and the variance trigamma(n), and is close to Gaussian."""
        counts = (y / self.gain).clamp_min(1)
        mean, weight = counts.digamma() + math.log(self.gain), counts.polygamma(1).rsqrt()
        return lambda clean: (clean.clamp_min(1e-18).log() - mean) * weight

    def scaled(self, scale: float) -> Noise:
        return PoissonNoise(self.gain * scale**2)
