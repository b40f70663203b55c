"""The Laplace approximation: Gauss-Newton to the mode of the latents, then the Gaussian with the
curvature there. The prior enters as a Gaussian with its own mean and variances."""

import numpy as np
from pydantic import Field

from cipbench import Latents, Method, Options
from cipbench.mcmc.options import McmcOptions

LENGTHS = 8  # of a Gauss-Newton step, each half the last, that are tried at once
SETTLED = 1e-3  # a fall in the log density
CHUNK_VALUES = 2**18  # of the latents that are drawn at once


class Laplace(Method):
    """A Gaussian at the mode of the problem's latent parameters."""

    name = "laplace"
    needs = frozenset({"latent_misfit"})
    presets = {"smoke": {"steps": 4, "iterations": 8}}

    class SampleOptions(Options):
        widening: float = Field(
            1.0, gt=0, description="a factor on the noise's sd in the curvature"
        )
        steps: int = Field(40, ge=1, le=1000, description="of Gauss-Newton with gradients, at most")
        iterations: int = Field(48, ge=1, le=256, description="of each linear solve with gradients")

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        latents = self.problem.latents
        draw = self._by_differences if latents.has_residuals else self._by_gradients
        return latents.to_x(draw(latents, y, draws, rng), y, rng)

    def _by_differences(
        self, latents: Latents, y: np.ndarray, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """For a few parameters: a dense Jacobian, several starts, and draws within the bounds."""
        with self.meter.warming_up():
            from cipbench.mcmc.laplace import laplace
            from cipbench.mcmc.rejection import until_enough

        options = McmcOptions().model_copy(update={"widening": self.sample_options.widening})
        modes = laplace(latents, y, options, rng)  # the best comes first

        def propose(count: int) -> np.ndarray:
            z = modes.means[0] + rng.standard_normal((count, len(latents.low))) @ modes.factors[0].T
            return z[latents.log_prior(z) > -np.inf]

        return until_enough(propose, draws)

    def _by_gradients(
        self, latents: Latents, y: np.ndarray, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """For many: no matrix is formed, and the prior is standard normal in the coordinates t."""
        with self.meter.warming_up():
            import torch

            from cipbench import Linearised
            from cipbench.mcmc.curvature import Unbounded

        space, options = Unbounded(latents, y, rng, self.device), self.sample_options

        def misfit(t: torch.Tensor) -> torch.Tensor:
            values = latents.misfit(space.to_z(t)[0], space.y)
            assert values is not None
            return values

        mode, fall = space.tensor(np.zeros((1, len(latents.low)))), np.inf
        lengths = space.tensor(np.r_[0, 0.5 ** np.arange(LENGTHS)][:, None])
        for _ in range(options.steps):
            near = Linearised(misfit, mode)
            goal = near.update(lambda v: v, near.tangent(mode) - near.value, options.iterations)
            tried = mode.lerp(goal, lengths)
            costs = (misfit(tried).square().sum(1) + tried.square().sum(1)).nan_to_num(np.inf) / 2
            mode, fall = tried[costs.argmin()][None], float(costs[0] - costs.min())
            if fall < SETTLED:
                break

        parts, size = [], max(CHUNK_VALUES // mode.numel(), 1)
        for count in (min(size, draws - start) for start in range(0, draws, size)):
            near = Linearised(lambda t: misfit(t) / options.widening, mode.repeat(count, 1))
            e, n = (space.tensor(rng.standard_normal(v.shape)) for v in (near.point, near.value))
            parts.append(e - near.update(lambda v: v, near.tangent(e) + n, options.iterations))
        return space.to_z(mode + torch.cat(parts))[0].numpy(force=True)
