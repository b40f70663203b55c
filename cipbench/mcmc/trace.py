"""The states that chains visited, and whether they can be trusted (Vehtari et al. 2021)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from arviz_stats.base import array_stats

MAX_RHAT = 1.01
MIN_EFFECTIVE = 400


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
