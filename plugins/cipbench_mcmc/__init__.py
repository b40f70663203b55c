"""Methods that know the log density of the latents and the measurement, and nothing else."""

import numpy as np

from cipbench import Method, hookimpl
from cipbench.mcmc.options import McmcOptions
from cipbench_mcmc.laplace import Laplace


class Mcmc(Method):
    """MCMC over the problem's latent parameters, run until R-hat is under 1.01."""

    name = "mcmc"
    needs = frozenset({"latents"})
    presets = {"smoke": {"population": 512, "max_sweeps": 32}}
    SampleOptions = McmcOptions

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        with self.meter.warming_up():
            from cipbench.mcmc.sampler import explore

        latents = self.problem.latents
        trace = explore(latents, y, self.sample_options, 2 * draws, rng, device=self.device)
        self.meter.notes |= {
            "rhat": trace.rhat,
            "ess": trace.effective,
            "converged": trace.converged(),
        }
        return latents.to_x(trace.thinned(draws, rng), y, rng)


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Mcmc, Laplace]
