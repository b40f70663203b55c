"""MCMC as a method: it knows the log density and the measurement, and nothing else."""

import numpy as np
from pydantic import Field

from cipbench import Method, Options, hookimpl


class Mcmc(Method):
    """Tempered MCMC over the problem's latent parameters, run until R-hat is under 1.01."""

    name = "mcmc"
    needs = frozenset({"latents"})
    depends_on = ("arviz-stats",)
    presets = {"smoke": {"population": 512, "max_sweeps": 32}}

    class SampleOptions(Options):
        population: int = Field(2048, ge=64, le=10**6, description="points tempered from the prior")
        components: int = Field(12, ge=1, le=64, description="of the proposal mixture, at most")
        chains: int = Field(64, ge=2, le=4096, description="chains run as one batch")
        jumps: int = Field(10, ge=1, le=1000, description="independence steps in a sweep")
        max_sweeps: int = Field(4096, ge=16, description="where to stop without convergence")

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        with self.meter.warming_up():
            from cipbench.mcmc.tempering import temper
            from cipbench.mcmc.trace import run_chains

        options, latents, y = self.sample_options, self.problem.latents, y.astype(float)
        population, moves = temper(latents, y, options.population, options.components, rng)
        trace = run_chains(
            population[rng.choice(options.population, options.chains)],
            lambda chains: moves.walk(moves.jump(chains, options.jumps, rng), rng),
            2 * draws,
            options.max_sweeps,
        )
        self.meter.notes |= {
            "rhat": trace.rhat,
            "ess": trace.effective,
            "converged": trace.converged(),
        }
        return latents.to_x(trace.thinned(draws, rng), y, rng)


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Mcmc]
