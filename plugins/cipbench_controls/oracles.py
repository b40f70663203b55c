"""Controls made from the reference posterior."""

import numpy as np

from cipbench import Method, Posterior
from cipbench.interfaces.method import NoDraws


class Oracle(Method):
    needs = frozenset({"reference"})

    def posterior(self, y: np.ndarray) -> Posterior:
        posterior = self.problem.reference(y)
        if posterior is None:
            raise NoDraws
        return posterior


class Reference(Oracle):
    """The reference posterior, drawn afresh: the floor of every column."""

    name = "reference"
    traits = frozenset({"anchor"})

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self.posterior(y).sample(draws, rng)


class Collapsed(Oracle):
    """The reference's mean, with no spread."""

    name = "collapsed"
    traits = frozenset({"deterministic"})

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        mean, _ = self.posterior(y).moments()
        return np.broadcast_to(mean, (draws, *mean.shape))


class Shuffled(Oracle):
    """The reference's draws permuted pixel by pixel: right marginals, no correlation."""

    name = "shuffled"

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permuted(self.posterior(y).sample(draws, rng), axis=0)
