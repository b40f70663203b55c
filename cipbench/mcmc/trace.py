"""Runs chains until they can be trusted (Vehtari et al. 2021)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from arviz_stats.base import array_stats

from cipbench.mcmc.chains import Chains

MAX_RHAT = 1.01
MIN_EFFECTIVE = 400
FIRST_SWEEPS = 128


@dataclass(frozen=True)
class Trace:
    z: np.ndarray  # (sweep, chain, parameter)

    @cached_property
    def rhat(self) -> float:
        """The largest rank-normalised split R-hat of any parameter."""
        return float(np.max(array_stats.rhat(self.z.T)))

    @cached_property
    def effective(self) -> float:
        """The smallest bulk effective sample size of any parameter."""
        return float(np.min(array_stats.ess(self.z.T)))

    def converged(self, effective: float = MIN_EFFECTIVE) -> bool:
        return self.rhat < MAX_RHAT and self.effective >= max(effective, MIN_EFFECTIVE)

    def thinned(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """States as far apart as they can be within each chain, in random order."""
        states = self.z.swapaxes(0, 1).reshape(-1, self.z.shape[2])
        return rng.permutation(states[((np.arange(count) + 0.5) * len(states) / count).astype(int)])


def run_chains(
    chains: Chains, sweep: Callable[[Chains], Chains], effective: float, max_sweeps: int
) -> Trace:
    """Lengthen the run until it has converged or has used `max_sweeps`."""
    states: list[np.ndarray] = []
    length = max(FIRST_SWEEPS, int(1.5 * effective / len(chains.z)))
    while True:
        while len(states) < min(length, max_sweeps):
            chains = sweep(chains)
            states.append(chains.z)
        trace = Trace(np.stack(states[len(states) // 10 :]))
        if len(states) >= max_sweeps or trace.converged(effective):
            return trace
        length = length * 3 // 2
