"""Reference posteriors, which take minutes to make and so ship as thinned latent draws."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cipbench.interfaces.problem import Posterior, Problem
from cipbench.support.errors import RunError

PROBES = 32  # measured values by which a case is recognised
TOLERANCE = 0.1  # in log density, for the rounding of other processors


class ShippedPosterior(Posterior):
    """Most chains are the yardstick. The rest serve `sample`, so that the reference row is
    scored against draws that are independent of its own, like any other row."""

    def __init__(self, problem: Problem, y: np.ndarray, stored: Mapping[str, np.ndarray]) -> None:
        self._spare, self._yardstick = split_chains(stored["chains"])
        self._moments = stored["mean"], stored["std"]
        self._latents, self._y = problem.latents, y

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self._fields(self._spare, draws, rng)

    def yardstick(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self._fields(self._yardstick, draws, rng)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._moments

    def _fields(self, z: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        assert self._latents is not None
        return self._latents.to_x(rng.choice(z, draws, replace=draws > len(z)), self._y, rng)


def shipped_posterior(problem: Problem, folder: Path, y: np.ndarray) -> Posterior | None:
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as stored:
            if not np.allclose(stored["probe"], probe(y), rtol=0, atol=1e-5):
                continue
            stale = stored["version"] != problem.version
            if "latents" in problem.offers():
                now = log_densities(problem, stored["chains"], y)
                stale |= not np.allclose(now, stored["log_densities"], rtol=0, atol=TOLERANCE)
            if stale:
                package = type(problem).__module__
                raise RunError(f"{path} is stale. Remake it: python -m {package}.certify")
            return ShippedPosterior(problem, y, stored)
    return None


def split_chains(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The draws for the reference row, and those for the yardstick and the moments."""
    spare = len(chains) // 4
    return np.concatenate(chains[:spare]), np.concatenate(chains[spare:])


def probe(y: np.ndarray) -> np.ndarray:
    return y.ravel()[np.linspace(0, y.size - 1, PROBES).astype(int)]


def log_densities(problem: Problem, chains: np.ndarray, y: np.ndarray) -> np.ndarray:
    """At the first draw of each chain."""
    assert problem.latents is not None
    z = chains[:, 0].astype(float)
    return problem.latents.log_prior(z) + problem.latents.log_likelihood(z, y)
