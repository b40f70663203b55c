"""The base of samplers that guide a diffusion prior towards y. It does not import torch."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from cipbench.diffusion.options import LevelOptions
from cipbench.diffusion.prior import DiffusionPrior
from cipbench.interfaces.method import Method
from cipbench.interfaces.options import Options
from cipbench.learning.options import auto
from cipbench.support.errors import InputError, RunError
from cipbench.support.seeds import stream

if TYPE_CHECKING:
    import numpy as np
    from torch import Generator, Tensor

    from cipbench.linearised import Linearised

PILOTS = 16  # draws in a round


class GuidedSampler(Method):
    """Draws from the posterior with the `DiffusionPrior` in `base`, which is fitted once for all
    such samplers and charged to each. Name that in `builds_on`.
    An option that the sampler lacks goes to it.

    Every x here is a batch of whole fields in the prior's units.
    """

    base: DiffusionPrior
    base_type = DiffusionPrior
    needs = frozenset({"forward", "log_likelihood"})
    SampleOptions = LevelOptions
    _pool: tuple[Tensor, Tensor] | None = None  # what this case's next run starts from

    class FitOptions(Options):
        prior: str = auto("the method whose denoiser is guided; if null, the one it builds on")

    @classmethod
    def base_name(cls, fit_options: Options) -> str | None:
        if not (name := dict(fit_options).get("prior") or cls.builds_on):
            raise InputError(f"'{cls.name}' has no prior. Name one in its `builds_on`.")
        return name

    @abstractmethod
    def draw(self, y: Tensor, count: int, generator: Generator) -> Tensor:
        """(count, *x) for one measurement (*y) in physical units, on the device. Gradients are off
        unless it turns them on."""

    def particles(self) -> int:
        """The fields that `draw` holds at once for each draw."""
        return 1

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        import torch

        given = torch.as_tensor(y, dtype=torch.float32, device=self.device)
        draw = partial(self.base.decoded, partial(self.draw, given), fields=self.particles())
        if isinstance(options := self.sample_options, LevelOptions):
            if (options.candidates or options.rounds) and not self.problem.noise:
                raise InputError("'candidates' and 'rounds' need a problem with a noise model.")
            self._pool = self._candidates if options.candidates else None
            for _ in range(options.rounds):
                self._pool = self._measured(draw(PILOTS, rng))
        return draw(draws, rng)

    def sigmas(self) -> list[float]:
        """The falling levels that its `LevelOptions` ask for."""
        options = self.sample_options
        return self.base.sigmas(options.steps, options.first_level, options.last_level)

    def start(self, y: Tensor, sigma: float, count: int, generator: Generator) -> Tensor:
        """(count, *x) at the first level, `sigma`: noise around the prior's centre, or around
        `candidates` that are resampled by their likelihood. That finds the right mode of a
        likelihood that has many, and as they grow it is a draw of the noisy posterior."""
        import torch

        from cipbench.learning.batches import normal

        if self._pool is None:
            return self.base.start(sigma, count, generator)
        (fields, clean), noise = self._pool, self.problem.noise
        assert noise
        weights = (noise.log_likelihood(clean, y) / self.temperature(sigma)).softmax(0)
        chosen = fields[torch.multinomial(weights, count, True, generator=generator)]
        return chosen.add_(normal(chosen.shape, generator), alpha=sigma)

    def below(self, sigma: float, count: int) -> list[float]:
        """`count` levels from `sigma` down, for a short run to a clean field. With more of them it
        ends lower, at sigma / count^2, but never under the prior's range."""
        from cipbench.diffusion.paths import VarianceExploding

        last = max(sigma / count**2, self.base.sigma_range[1])
        return VarianceExploding().times(sigma, last, count if last < 0.9 * sigma else 1)

    def temperature(self, sigma: Any) -> Any:
        """The factor on the noise's variance that `WideningOptions` ask for at a level. It allows
        for what a denoised field, or physics linearised there, still gets wrong."""
        widening = getattr(self.sample_options, "widening", 0.0)
        return 1 + (widening * sigma / self.base.scale) ** 2

    def denoise(self, x: Tensor, sigma: Tensor | float) -> Tensor:
        """The prior's estimate of x without its noise."""
        from cipbench.diffusion.denoiser import levels

        return self.base.denoise(x, levels(sigma, x))

    def log_likelihood(self, x: Tensor, y: Tensor) -> Tensor:
        """(batch,), with x clipped to the problem's bounds. Each value is a solve."""
        return self.problem.log_likelihood(self.base.decode(self.bounded(x)), y)

    def bounded(self, x: Tensor) -> Tensor:
        """The nearest fields within the problem's bounds, outside which its physics may fail."""
        physical = self.base.decode(x.detach())
        inside = self.problem.x.clipped(physical.nan_to_num())
        return x.where(inside == physical, self.base.encode(inside))

    def linearised(self, x: Tensor, y: Tensor) -> Linearised:
        """The misfit to y in units of the noise, at the `point` that is x `bounded`."""
        from cipbench.linearised import Linearised

        assert self.problem.noise, "add 'noise' to the method's needs"
        prior, misfit = self.base, self.problem.noise.misfit(y)
        return Linearised(lambda x: misfit(self.problem.forward(prior.decode(x))), self.bounded(x))

    def data_step(
        self, y: Tensor, iterations: int, generator: Generator
    ) -> Callable[[Tensor, float], Tensor]:
        """A function of (c, r) that draws z from p(y | z) N(z; c, r^2 I).

        It adds noise to both c and y, and solves the least-squares problem of the misfit near c
        (Bardsley et al. 2014). That is exact for linear physics and Gaussian noise, given enough
        `iterations`, and takes far fewer solves than Langevin steps.
        """
        from cipbench.learning.batches import normal

        squares = None

        def step(centre: Tensor, radius: float) -> Tensor:
            nonlocal squares
            near = self.linearised(centre, y)
            squares = near.row_squares(generator) if squares is None else squares
            z = centre + radius * normal(centre.shape, generator)
            temperature = self.temperature(radius)
            misfit = near.value + near.tangent(z - near.point)
            misfit.add_(normal(misfit.shape, generator), alpha=temperature**0.5)
            variance = radius**2 / temperature
            scaling = 1 / (1 + variance * squares)
            return z - near.update(lambda v: variance * v, misfit, iterations, scaling)

        return step

    @cached_property
    def _candidates(self) -> tuple[Tensor, Tensor]:
        """Draws of the prior, which serve every case."""
        draw, count = self.base.draw, self.sample_options.candidates
        return self._measured(self.base.decoded(draw, count, stream("candidates")))

    def _measured(self, draws: np.ndarray) -> tuple[Tensor, Tensor]:
        """In the prior's units, and with their clean measurements."""
        import torch

        if not (x := torch.as_tensor(draws, device=self.device)).isfinite().all():
            raise RunError(f"'{self.name}' drew NaN or infinite values to start from.")
        return self.base.encode(x), torch.cat([self.problem.forward(one) for one in x.split(256)])
