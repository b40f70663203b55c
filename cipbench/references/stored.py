"""Reference posteriors, kept as thinned latent draws: in a store, or shipped with a problem."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cipbench.interfaces.problem import Posterior, Problem
from cipbench.support.errors import RunError
from cipbench.support.files import Arrays, read_arrays

if TYPE_CHECKING:
    from cipbench.mcmc.trace import Trace

KEPT = 2048  # draws, over all chains
PROBES = 32  # measured values by which a case is recognised
TOLERANCE = 0.1  # in log density, for the rounding of other processors
CORRELATED = 128  # parameters, up to which the draws are decorrelated before they are rounded


class StoredPosterior(Posterior):
    """Most chains are the yardstick. The rest serve `sample`, so that the reference row is
    scored against draws that are independent of its own, like any other row."""

    def __init__(self, problem: Problem, y: np.ndarray, stored: Mapping[str, np.ndarray]) -> None:
        self._spare, self._yardstick = split_chains(chains_of(problem, stored))
        self._moments = stored["mean"], stored["std"].astype(np.float32) * stored["std_unit"]
        self._latents, self._y = problem.latents, y

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self._fields(self._spare, draws, rng)

    def yardstick(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self._fields(self._yardstick, draws, rng)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._moments

    def _fields(self, z: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        assert self._latents is not None
        rows = np.resize(rng.permutation(len(z)), draws)  # none twice before all have had a turn
        return self._latents.to_x(z[rows], self._y, rng)


def packed(problem: Problem, y: np.ndarray, trace: Trace, rng: np.random.Generator) -> Arrays:
    """What a reference's file holds. Draws are standardised, and in half precision."""
    assert problem.latents is not None
    sweeps, count, size = trace.z.shape
    chains = trace.z[np.unique(np.linspace(0, sweeps - 1, -(-KEPT // count)).astype(int))].swapaxes(
        0, 1
    )
    centre, sd = chains.mean((0, 1)), chains.std((0, 1))
    white, turn = (chains - centre) / sd, np.empty(0)
    if size <= CORRELATED:
        turn = np.linalg.cholesky(np.tensordot(white, white, ((0, 1), (0, 1))) / white[..., 0].size)
        white = white @ np.linalg.inv(turn.astype(np.float32).astype(float)).T
    stored = {"white": white.astype(np.float16), "turn": turn.astype(np.float32)}
    stored |= {"centre": centre, "sd": sd}
    chains = chains_of(problem, stored)
    fields = problem.latents.to_x(split_chains(chains)[1], y, rng)
    std = fields.std(0, float, ddof=1)
    # The values of a vector or of several channels may differ by more than half precision spans.
    unit = std.max((-2, -1), keepdims=True) if std.ndim > 1 else std
    return stored | {
        "mean": fields.mean(0, float).astype(np.float32),
        "std": (std / np.where(unit > 0, unit, 1)).astype(np.float16),
        "std_unit": unit,
        "rhat": np.array(trace.rhat),
        "effective": np.array(trace.effective),
        "version": np.array(problem.version),
        "probe": probe(y),
        "log_densities": log_densities(problem, chains, y),
    }


def chains_of(problem: Problem, stored: Mapping[str, np.ndarray]) -> np.ndarray:
    """(chain, draw, parameter)."""
    assert problem.latents is not None
    white = stored["white"].astype(float)
    z = stored["centre"] + stored["sd"] * (
        white @ stored["turn"].T if stored["turn"].size else white
    )
    return z.clip(problem.latents.low, problem.latents.high)


def shipped_posterior(problem: Problem, folder: Path, y: np.ndarray) -> Posterior | None:
    """From the files that `cipbench certify --output` wrote, if one is for this measurement."""
    for path in sorted(folder.glob("*.npz")):
        known = _probe_in(path, path.stat().st_ctime_ns)
        if not np.allclose(known, probe(y), rtol=0, atol=1e-6 * np.abs(known).max()):
            continue
        stale = (stored := read_arrays(path))["version"] != problem.version
        if "latents" in problem.offers():
            now = log_densities(problem, chains_of(problem, stored), y)
            stale |= not np.allclose(now, stored["log_densities"], rtol=0, atol=TOLERANCE)
        if stale:
            raise RunError(
                f"{path} is stale. Delete it, and remake it with "
                f"`cipbench certify --problem {problem.name} --output {folder}`."
            )
        return StoredPosterior(problem, y, stored)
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
    return problem.latents.log_prior(z := chains[:, 0]) + problem.latents.log_likelihood(z, y)


@lru_cache(maxsize=1024)
def _probe_in(path: Path, changed: int) -> np.ndarray:
    with np.load(path) as stored:
        return stored["probe"]
