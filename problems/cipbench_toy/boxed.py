"""What two-moons and slcp share: a uniform prior on x itself, and a simulator with a density."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from cipbench import Cases, Latents, Pairs, Problem, ProblemOptions


class BoxLatents(Latents):
    def __init__(self, problem: Problem) -> None:
        self.low, self.high = (np.full(problem.x.shape, bound) for bound in problem.x.bounds)
        self._problem = problem

    def log_likelihood(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        import torch

        return self._problem.log_likelihood(torch.tensor(z), torch.tensor(y).double()).numpy()


class BoxedProblem(Problem):
    """The randomness is the simulator itself, so methods are offered no fresh noise: that
    would be unlimited simulation, and the published scores are for a fixed number."""

    latents: Latents

    def __init__(self, options: ProblemOptions | None = None) -> None:
        super().__init__(options)
        self.latents = BoxLatents(self)

    @abstractmethod
    def observe(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    def simulate(self, cases: Cases) -> Pairs:
        x = self.latents.sample_each(cases.rngs)
        y = np.stack([self.observe(one, rng) for one, rng in zip(x, cases.rngs, strict=True)])
        return Pairs(x, y, latents=x)
