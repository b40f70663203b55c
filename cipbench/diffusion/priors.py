"""Diffusion priors, and the samplers that guide one towards y. Neither imports torch up front."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from cipbench.interfaces.method import Method
from cipbench.interfaces.options import Options
from cipbench.learning.options import auto

if TYPE_CHECKING:
    import numpy as np
    from torch import Generator, Tensor

STEPS = 32  # for a draw of the prior alone


class DiffusionPrior(Method):
    """A denoiser for the prior of x, or of some z that decodes to x. As a row, it ignores y."""

    traits = frozenset({"unconditional"})

    @abstractmethod
    def denoise(self, z: Tensor, sigma: Tensor) -> Tensor:
        """E[z | z + sigma e], differentiable: (batch, *shape) and (1,) -> (batch, *shape)."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one z."""
        return self.problem.x.shape

    def decode(self, z: Tensor) -> Tensor:
        """(batch, *shape) -> (batch, *x) in physical units, differentiable."""
        return z

    def sigma_range(self) -> tuple[float, float]:
        """The largest and smallest level that it can denoise."""
        return 80.0, 0.002

    def sigmas(self, count: int) -> list[float]:
        """That many falling levels, for a sampler to step through."""
        from cipbench.diffusion.paths import VarianceExploding

        return VarianceExploding().times(*self.sigma_range(), count)

    def draw(self, count: int, generator: Generator) -> Tensor:
        from cipbench.diffusion.solvers import dpm_solver
        from cipbench.learning.batches import normal

        sigmas = self.sigmas(STEPS)
        return dpm_solver(self.denoise, sigmas[0] * normal((count, *self.shape), generator), sigmas)

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        return _decoded(self, self.draw, draws, rng)


class GuidedSampler(Method):
    """Draws from the posterior with a `DiffusionPrior`, which is fitted once for all such samplers
    and charged to each. Name that in `builds_on`. An option that the sampler lacks goes to it."""

    base: DiffusionPrior
    base_type = DiffusionPrior
    needs = frozenset({"forward", "log_likelihood"})

    class FitOptions(Options):
        prior: str = auto("the method whose denoiser is guided; if null, the one it builds on")

    @classmethod
    def base_name(cls, fit_options: Options) -> str | None:
        return dict(fit_options).get("prior") or cls.builds_on

    @abstractmethod
    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        """(count, *self.base.shape) for one measurement (*y) in physical units, on the device.
        Gradients are off unless it turns them on."""

    def log_likelihood(self, z: Tensor, y: Tensor) -> Tensor:
        """(batch,), of what z decodes to within the problem's bounds. Each value is a solve."""
        x = self.base.decode(z).reshape(-1, *self.problem.x.shape)
        return self.problem.log_likelihood(self.problem.x.clipped(x), y)

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        import torch

        given = torch.as_tensor(y, dtype=torch.float32, device=self.device)
        return _decoded(self.base, partial(self.draw, given), draws, rng)


def _decoded(
    prior: DiffusionPrior,
    draw: Callable[[int, Generator], Tensor],
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    from cipbench.learning.pipeline import in_chunks

    def some(_: slice, count: int, generator: Generator) -> Tensor:
        return prior.decode(draw(count, generator)).detach()

    [drawn] = in_chunks(some, draws, math.prod(prior.shape), [rng], prior.context)
    return drawn.numpy(force=True)
