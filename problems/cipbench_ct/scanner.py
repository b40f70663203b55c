"""From Hounsfield units to photon counts, and back by filtered back-projection."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cipbench import Constant
from cipbench_ct.geometry import AIR, radii
from cipbench_ct.projector import Projector, projector

WATER = 0.02  # attenuation per mm
PHOTONS = 6.5e8  # for each mm of detector, over all views, at normal dose
FEWEST_COUNTS = 0.5  # stands in for a count of zero, which has no logarithm
WINDOWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # of the frequency, in cycles a bin
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda f: np.cos(np.pi * f),
    "hann": lambda f: np.cos(np.pi * f) ** 2,
}


@dataclass(frozen=True)
class Scanner:
    size: int
    views: int
    pixel: float  # mm, and the width of a bin
    dose: float
    filter: str

    @property
    def projector(self) -> Projector:
        return projector(self.size, self.views)

    @property
    def photons(self) -> float:
        """The expected count of a ray through air."""
        return PHOTONS * self.dose * self.pixel / self.views

    @property
    def attenuation(self) -> float:
        """What one HU in one pixel adds to a line integral."""
        return WATER * self.pixel / 1000

    def expected_counts(self, hu: Tensor) -> Tensor:
        return self.photons * self.projector.project((AIR - hu) * self.attenuation).exp()

    def fbp(self, counts: Tensor) -> Tensor:
        """(batch, views, size) -> (batch, size, size) in HU. What some views miss is air."""
        integrals = (self.photons / counts.clamp_min(FEWEST_COUNTS)).log()
        with torch.autocast(counts.device.type, enabled=False):
            filtered = integrals @ self._filter.like(counts)
        return self.projector.backproject(filtered) * self._seen.like(counts) + AIR

    @cached_property
    def _filter(self) -> Constant:
        """As a matrix. The ramp is sampled in space: sampled in frequency it shifts every HU."""
        length = 4 * self.size
        lags = np.fft.fftfreq(length, 1 / length).round()
        ramp = np.where(lags == 0, 0.25, -(lags % 2) / (np.pi * np.maximum(abs(lags), 1)) ** 2)
        window = WINDOWS[self.filter](np.fft.rfftfreq(length))
        kernel = np.fft.irfft(np.fft.rfft(ramp) * window) * np.pi / self.views / self.attenuation
        bins = np.arange(self.size)
        return Constant(kernel[bins[:, None] - bins])

    @cached_property
    def _seen(self) -> Constant:
        return Constant(radii(self.size, 1.0) < self.size / 2)
