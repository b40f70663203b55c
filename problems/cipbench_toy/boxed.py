"""What two-moons and slcp share: a uniform prior on x itself, and a simulator with a density."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from cipbench import Cases, DifferentiableLatents, Latents, Pairs, Problem, ProblemOptions


class BoxedProblem(Problem):
    """The randomness is the simulator itself, so methods are offered no fresh noise: that
    would be unlimited simulation, and the published scores are for a fixed number."""

    latents: Latents

    def __init__(self, options: ProblemOptions | None = None) -> None:
        super().__init__(options)
        self.latents = DifferentiableLatents(self, self.x.shape[0], self.x.bounds)

    @abstractmethod
    def observe(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    def simulate(self, cases: Cases) -> Pairs:
        x = self.latents.sample_each(cases.rngs)
        y = np.stack([self.observe(one, rng) for one, rng in zip(x, cases.rngs, strict=True)])
        return Pairs(x, y, latents=x)
