"""From a log density and a measurement to a trace, by the route that suits the problem."""

import numpy as np

from cipbench.interfaces.latents import Latents
from cipbench.mcmc.chains import Chains, Moves
from cipbench.mcmc.importance import importance
from cipbench.mcmc.laplace import Rebased, laplace
from cipbench.mcmc.mixture import Mixture
from cipbench.mcmc.options import McmcOptions
from cipbench.mcmc.tempering import temper
from cipbench.mcmc.trace import Trace
from cipbench.support.errors import InputError, RunError

FEW, MOST = 16, 256  # parameters: that a mixture serves better than HMC, and that it can serve
FIRST_SWEEPS = 128
SLOW = 0.15  # effective draws a sweep, for each chain


def explore(
    latents: Latents,
    y: np.ndarray,
    options: McmcOptions,
    effective: float,
    rng: np.random.Generator,
    truth: np.ndarray | None = None,
    device: str = "cpu",
) -> Trace:
    """Run until converged with `effective` draws, or to `options.max_sweeps`.

    With `truth`, the last quarter of the chains start there, so that R-hat also tests their
    agreement with chains that started without it.
    """
    y = y.astype(float)
    many = options.engine == "auto" and latents.has_gradient and len(latents.low) > FEW
    if many or options.engine == "hmc":
        if not latents.has_gradient:
            raise InputError("HMC needs a latent density with a gradient. Set engine=mixture.")
        from cipbench.mcmc.hamiltonian import hamiltonian

        return hamiltonian(latents, y, options, effective, rng, truth, device)
    if len(latents.low) > MOST:
        raise RunError(
            f"{len(latents.low)} parameters are too many without a gradient; the limit is {MOST}. "
            "Write the latents as `DifferentiableLatents`."
        )
    if latents.least_squares:
        start = laplace(latents, y, options, rng)
        if found := importance(latents, y, start, options, effective, rng, truth):
            return found
        latents = Rebased(latents, start)
    population = temper(latents, y, options.population, options.components, rng).z
    starts = rng.choice(population, options.chains)
    if truth is not None:
        starts[-(options.chains // 4) :] = truth
    mixture = Mixture.fit(population, options.components, len(population), rng)
    chains, walks = Chains.at(starts, latents, y), 1
    states: list[np.ndarray] = []
    length = max(FIRST_SWEEPS, int(1.5 * effective / options.chains))
    left = options.max_sweeps
    while True:
        moves = Moves(latents, y, mixture)
        while len(states) < length and left:
            chains, left = moves.jump(chains, options.jumps, rng), left - 1
            for _ in range(walks):
                chains = moves.walk(chains, rng)
            states.append(chains.z)
        trace = Trace(np.stack(states[len(states) // 8 :]))
        if not left or trace.converged(effective):
            return trace
        length = length * 4 // 3
        if trace.effective < SLOW * len(trace.z) * options.chains and left > 2 * length:
            # The mixture misses part of the posterior. Learn it from the chains and start anew.
            visited = trace.thinned(min(trace.z[..., 0].size, 8192), rng)
            mixture = Mixture.fit(visited, options.components, len(visited), rng)
            states, walks = [], max(options.jumps // 3, 1)
