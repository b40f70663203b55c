"""Reference posteriors, which take minutes to make and so ship as thinned latent draws."""

from pathlib import Path

import numpy as np

from cipbench import Posterior, Problem
from cipbench.errors import RunError

FOLDER = Path(__file__).parent / "references"
PROBE = np.s_[:, ::16, ::16]  # the measured values by which a case is recognised


class ShippedPosterior(Posterior):
    """Most chains are the yardstick. The rest serve `sample`, so that the reference row is
    scored against draws that are independent of its own, like any other row."""

    def __init__(self, problem: Problem, y: np.ndarray, chains: np.ndarray) -> None:
        spare = len(chains) // 4
        self._spare, self._yardstick = (
            np.concatenate(chains[:spare]),
            np.concatenate(chains[spare:]),
        )
        self._latents, self._y = problem.latents, y

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self._fields(self._spare, draws, rng)

    def yardstick(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self._fields(self._yardstick, draws, rng)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        fields = self.yardstick(len(self._yardstick), np.random.default_rng(0))
        return fields.mean(0), fields.std(0, ddof=1)

    def _fields(self, z: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        assert self._latents is not None
        return self._latents.to_x(rng.choice(z, draws, replace=draws > len(z)), self._y, rng)


def shipped_posterior(problem: Problem, y: np.ndarray) -> Posterior | None:
    for path in sorted(FOLDER.glob("*.npz")):
        with np.load(path) as stored:
            if not np.allclose(stored["probe"], y[PROBE], rtol=0, atol=1e-5):
                continue
            stale = stored["version"] != problem.version
            if "latents" in problem.offers():
                now = log_densities(problem, stored["chains"], y)
                stale |= not np.allclose(now, stored["log_densities"], rtol=0, atol=0.01)
            if stale:
                raise RunError(f"{path} is stale. Remake it: python -m cipbench_helmholtz.certify")
            return ShippedPosterior(problem, y, stored["chains"])
    return None


def log_densities(problem: Problem, chains: np.ndarray, y: np.ndarray) -> np.ndarray:
    """At the first draw of each chain."""
    assert problem.latents is not None
    z = chains[:, 0].astype(float)
    return problem.latents.log_prior(z) + problem.latents.log_likelihood(z, y)
