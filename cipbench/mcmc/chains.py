"""The state of many chains, and the Metropolis moves that advance them together."""

from collections.abc import Sequence
from dataclasses import dataclass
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

    def accept(self, proposed: Self, log_ratio: np.ndarray, rng: np.random.Generator) -> Self:
        count = len(self.z)
        moves = log_ratio > -rng.standard_exponential(count)
        return self.join([self, proposed])[np.arange(count) + count * moves]


@dataclass(frozen=True)
class PopulationKernel:
    """Moves shaped by a fixed population, so that the chains stay independent of each other.

    The target is prior x likelihood^beta.
    """

    latents: Latents
    y: np.ndarray
    population: np.ndarray
    mixture: Mixture
    beta: float = 1.0

    def jump(self, chains: Chains, steps: int, rng: np.random.Generator) -> Chains:
        """Independence steps, which cross between modes. The proposals do not depend on the
        state, so those of all the steps are evaluated as one batch."""
        count = len(chains.z)
        proposed = Chains.at(self.mixture.sample(steps * count, rng), self.latents, self.y)
        pool = Chains.join([chains, proposed])
        weights = pool.log_density(self.beta) - self.mixture.log_density(pool.z)
        hurdles = weights + rng.standard_exponential(len(weights))
        current, *rows = np.arange(len(weights)).reshape(-1, count)
        for row in rows:
            current = np.where(hurdles[row] > weights[current], row, current)
        return pool[current]

    def walk(self, chains: Chains, rng: np.random.Generator) -> Chains:
        """Differential evolution (ter Braak and Vrugt 2008), for what the mixture fits badly."""
        count = len(chains.z)
        a, b = self.population[rng.integers(len(self.population), size=(2, count))]
        lengths = 10 ** rng.uniform(-1.5, 0, (count, 1))
        proposed = Chains.at(chains.z + lengths * (a - b), self.latents, self.y)
        return chains.accept(
            proposed, proposed.log_density(self.beta) - chains.log_density(self.beta), rng
        )
