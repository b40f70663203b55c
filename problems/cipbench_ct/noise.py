from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cipbench import Noise

if TYPE_CHECKING:
    import torch


class PoissonNoise(Noise):
    """Photon counts."""

    def sample(self, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(clean).astype(float)

    def resample(self, clean: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        import torch

        return torch.poisson(clean, generator)

    def log_likelihood(self, clean: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        # Measured from a perfect fit, so that float32 keeps the digits that matter.
        return (y.xlogy(clean / y.clamp_min(1)) - (clean - y)).flatten(1).sum(1)
