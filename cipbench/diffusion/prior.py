"""A prior of x that is known by its denoiser. Importing it does not import torch."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from cipbench.interfaces.method import Method

if TYPE_CHECKING:
    import numpy as np
    from torch import Generator, Tensor

STEPS = 32  # for a draw of the prior alone


class DiffusionPrior(Method):
    """Write `denoise`. As a row of its own it draws from the prior, and ignores y.

    It works on whole fields (batch, *x) in its own units, which are the physical ones unless it
    has an `encode` and a `decode`. The defaults suit fields within [-1, 1] (Karras et al. 2022).
    """

    traits = frozenset({"unconditional"})
    centre: Tensor | float = 0.0
    """The mean field, around which sampling starts."""
    scale: float = 0.5
    """The sd of a value. Samplers' options give noise levels as multiples of it."""
    sigma_range: tuple[float, float] = (80.0, 0.002)
    """The largest and the smallest level that it can denoise."""

    @abstractmethod
    def denoise(self, x: Tensor, sigma: Tensor) -> Tensor:
        """E[x | x + sigma e], differentiable in x: (batch, *x) and (1,) -> (batch, *x)."""

    def encode(self, x: Tensor) -> Tensor:
        """(batch, *x) in physical units -> the same in its own."""
        return x

    def decode(self, x: Tensor) -> Tensor:
        """The inverse of `encode`, differentiable."""
        return x

    def sigmas(
        self, count: int, first: float | None = None, last: float | None = None
    ) -> list[float]:
        """That many falling levels. `first` and `last`, in units of `scale`, narrow its range."""
        from cipbench.diffusion.paths import VarianceExploding

        top, bottom = self.sigma_range
        top = min(top, max(first * self.scale, 2 * bottom)) if first else top
        bottom = max(bottom, min(last * self.scale, top / 2)) if last else bottom
        return VarianceExploding().times(top, bottom, count)

    def start(self, sigma: float, count: int, generator: Generator) -> Tensor:
        """(count, *x): noise of that level around its centre."""
        from cipbench.learning.batches import normal

        return self.centre + sigma * normal((count, *self.problem.x.shape), generator)

    def draw(self, count: int, generator: Generator) -> Tensor:
        from cipbench.diffusion.solvers import dpm_solver

        sigmas = self.sigmas(STEPS)
        return dpm_solver(self.denoise, self.start(sigmas[0], count, generator), sigmas)

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self.decoded(self.draw, draws, rng)

    def decoded(
        self,
        draw: Callable[[int, Generator], Tensor],
        draws: int,
        rng: np.random.Generator,
        fields: int = 1,
    ) -> np.ndarray:
        """(draws, *x) in physical units, from calls that fit the device if each of their draws
        holds that many fields at once."""
        from cipbench.learning.pipeline import in_chunks

        def some(count: int, generator: Generator) -> Tensor:
            return self.decode(draw(count, generator)).detach()

        size = fields * math.prod(self.problem.x.shape)
        return in_chunks(lambda _: some, draws, size, [rng], self.context)[0].numpy(force=True)
