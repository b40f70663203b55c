"""Measurement noise."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cipbench.interfaces.constant import Constant

if TYPE_CHECKING:
    import torch
    from numpy.typing import ArrayLike


class Noise(ABC):
    """The distribution of a measurement y given its clean value."""

    @abstractmethod
    def sample(self, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Noisy measurements. In NumPy, whose streams are the same on every machine."""

    @abstractmethod
    def resample(self, clean: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """The same on a device, for fresh noise in a training batch."""

    @abstractmethod
    def log_likelihood(self, clean: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        """(batch, *y), (*y) -> (batch,), up to a term that does not depend on `clean`."""

    def sd_at(self, clean: torch.Tensor) -> torch.Tensor:
        """The sd of each value, or what broadcasts to it. By default, that of 256 draws."""
        import torch

        generator = torch.Generator(clean.device).manual_seed(0)
        sd = self.resample(clean.expand(256, *clean.shape).contiguous(), generator).std(0)
        return sd.where(sd > 0, sd.where(sd > 0, torch.inf).min())  # no value counts without limit

    def misfit(self, y: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
        """For least squares: a differentiable map from clean values (batch, *y) to their distance
        from one y, such that at the truth they are about standard normal."""
        sd = self.sd_at(y)
        return lambda clean: (clean - y) / sd

    def scaled(self, scale: float) -> Noise:
        """The same with that many times the sd. Write this to allow `noise_scale`."""
        raise NotImplementedError

    def rescale(
        self, clean: np.ndarray, y: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        """What one measurement y would have been under `scaled`."""
        return self.scaled(scale).sample(clean, rng)


class GaussianNoise(Noise):
    """Independent additive noise. `sd` broadcasts against one measurement."""

    def __init__(self, sd: ArrayLike) -> None:
        self.sd = np.asarray(sd, dtype=float)

    @cached_property
    def _sd(self) -> Constant:
        return Constant(self.sd)

    def sample(self, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return clean + self.sd * rng.standard_normal(clean.shape)

    def resample(self, clean: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        noise = clean.new_empty(clean.shape).normal_(generator=generator)
        return clean.addcmul(self._sd.like(clean), noise)

    def log_likelihood(self, clean: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return -0.5 * ((y - clean) / self._sd.like(clean)).square().flatten(1).sum(1)

    def sd_at(self, clean: torch.Tensor) -> torch.Tensor:
        return self._sd.like(clean)

    def scaled(self, scale: float) -> Noise:
        twin = copy(self)
        GaussianNoise.__init__(twin, scale * self.sd)
        vars(twin).pop("_sd", None)
        return twin

    def rescale(
        self, clean: np.ndarray, y: np.ndarray, scale: float, rng: np.random.Generator
    ) -> np.ndarray:
        """The very same draw, so that the levels of a sweep differ in nothing else."""
        return clean + scale * (y - clean)
