"""x ~ N(0, 0.1 I) and y ~ N(x, 0.1 I), so that x | y ~ N(y / 2, 0.05 I)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cipbench import Cases, GaussianNoise, Latents, Pairs, Posterior, Problem, Quantity, Tempered

if TYPE_CHECKING:
    import torch

SIZE = 10
VARIANCE = 0.1


class GaussianLatents(Latents):
    low, high = np.full(SIZE, -np.inf), np.full(SIZE, np.inf)

    def sample_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(0, VARIANCE**0.5, (count, SIZE))

    def log_prior(self, z: np.ndarray) -> np.ndarray:
        return self.log_likelihood(z, np.zeros(SIZE))

    def log_likelihood(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.sum((z - y) ** 2, axis=1) / (-2 * VARIANCE)

    def residuals(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (z - y) / VARIANCE**0.5

    def scaled(self, scale: float, problem: Problem) -> Latents:
        return Tempered(self, scale)


class GaussianPosterior(Posterior):
    def __init__(self, y: np.ndarray, noise_scale: float = 1.0) -> None:
        gain = 1 / (1 + noise_scale**2)
        self.mean, self.std = gain * y.astype(float), np.full(SIZE, (VARIANCE * (1 - gain)) ** 0.5)

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.mean, self.std, (draws, SIZE))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean, self.std


class Gaussian(Problem):
    """Ten numbers seen through Gaussian noise, with a closed-form posterior."""

    name = "gaussian"
    x = Quantity((SIZE,))
    y_shape = (SIZE,)
    noise = GaussianNoise(VARIANCE**0.5)
    latents: Latents = GaussianLatents()

    def simulate(self, cases: Cases) -> Pairs:
        x = self.latents.sample_each(cases.rngs)
        return self.measure(x, cases, x)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    def denoise(self, x: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        return x * VARIANCE / (VARIANCE + sigma[:, None] ** 2)

    def reference(self, y: np.ndarray, noise_scale: float = 1.0) -> Posterior:
        return GaussianPosterior(y, noise_scale)
