"""The prior: anatomy, a lesion and a Gaussian texture."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cipbench_ct.lesion import disc, draw_lesion, place_shares
from cipbench_ct.painting import paint

TEXTURE_SD, TEXTURE_LENGTH = 8.0, 2.7  # HU, and the smoothing's sigma in mm


@dataclass(frozen=True)
class Phantom:
    size: int
    pixel: float

    def draw(
        self, z: np.ndarray, rngs: Sequence[np.random.Generator]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Images in HU for these anatomies, and their lesions."""
        images, lesions = paint(z, self.size, self.pixel), np.empty((len(z), 4))
        for image, lesion, shares, rng in zip(images, lesions, place_shares(z), rngs, strict=True):
            lesion[:] = draw_lesion(shares, rng)
            image += lesion[3] * disc(self.size, self.pixel, *lesion[:3])
            image += self.smoothing @ rng.standard_normal(image.shape) @ self.smoothing
        return images, lesions

    @cached_property
    def smoothing(self) -> np.ndarray:
        """S, symmetric and periodic, such that S W S is the texture for white noise W."""
        lags = (np.arange(self.size) + self.size // 2) % self.size - self.size // 2
        kernel = np.exp(-((lags * self.pixel / TEXTURE_LENGTH) ** 2) / 2)
        kernel[kernel < 1e-9] = 0  # products of smaller values would be denormal, and slow
        kernel *= TEXTURE_SD**0.5 / np.linalg.norm(kernel)
        return kernel[np.arange(self.size)[:, None] - np.arange(self.size)]
