"""The state of many chains, and the Metropolis moves that advance them together."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from cipbench.interfaces.latents import Latents
from cipbench.mcmc.mixture import Mixture


@dataclass(frozen=True)
class Chains:
    z: np.ndarray  # (chain, parameter)
    log_prior: np.ndarray
    log_likelihood: np.ndarray

    @classmethod
    def at(cls, z: np.ndarray, latents: Latents, y: np.ndarray) -> Self:
        """The likelihood, which may cost a solve, is taken only where the prior allows z."""
        log_prior, log_likelihood = latents.log_prior(z), np.full(len(z), -np.inf)
        if (allowed := log_prior > -np.inf).any():
            log_likelihood[allowed] = latents.log_likelihood(z[allowed], y)
        return cls(z, log_prior, log_likelihood)

    @classmethod
    def join(cls, groups: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(g).values() for g in groups), strict=True)))

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.z[rows], self.log_prior[rows], self.log_likelihood[rows])

    def log_density(self, beta: float = 1.0) -> np.ndarray:
        return self.log_prior + beta * self.log_likelihood


@dataclass(frozen=True)
class Moves:
    """Metropolis moves on prior x likelihood^beta, shaped by a fixed mixture, so that the chains
    stay independent of each other."""

    latents: Latents
    y: np.ndarray
    mixture: Mixture
    beta: float = 1.0

    def jump(self, chains: Chains, steps: int, rng: np.random.Generator) -> Chains:
        """Independence steps, which cross between modes. The proposals do not depend on the
        state, so those of all the steps are evaluated as one batch."""
        return self._choose(chains, self.mixture.sample(steps * len(chains.z), rng), rng)

    def walk(self, chains: Chains, rng: np.random.Generator) -> Chains:
        """A short step (Cotter et al. 2013), for where the mixture fits badly."""
        lengths = 10 ** rng.uniform(-0.9, -0.1, len(chains.z))
        return self._choose(chains, self.mixture.nudge(chains.z, lengths, rng), rng)

    def _choose(self, chains: Chains, proposals: np.ndarray, rng: np.random.Generator) -> Chains:
        pool = Chains.join([chains, Chains.at(proposals, self.latents, self.y)])
        weights = pool.log_density(self.beta) - self.mixture.log_density(pool.z)
        return pool[metropolis(weights, len(chains.z), rng)[-1]]


def metropolis(log_weights: np.ndarray, chains: int, rng: np.random.Generator) -> np.ndarray:
    """Where each chain is after each step, (step, chain), as an index into the weights. Those are
    log(target / proposal) of the starts, and then of each step's offers."""
    hurdles = log_weights + rng.standard_exponential(len(log_weights))
    path = np.arange(len(log_weights)).reshape(-1, chains)
    for current, offer in pairwise(path):
        offer[:] = np.where(hurdles[offer] > log_weights[current], offer, current)
    return path
