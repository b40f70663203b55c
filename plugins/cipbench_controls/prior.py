import numpy as np

from cipbench import Method, TrainingData

KEPT_VALUES = 2**23  # bounds the stored fit at 32 MB, if that still holds FEWEST_KEPT fields
FEWEST_KEPT = 1024


class Prior(Method):
    """Training examples at random, whatever the measurement."""

    name = "prior"
    traits = frozenset({"anchor", "unconditional"})

    def fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        self.examples = data.x[: max(KEPT_VALUES // data.x[0].size, FEWEST_KEPT)]

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self.examples, draws, replace=draws > len(self.examples))
