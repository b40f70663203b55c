"""The base of methods that are one torch model. Importing it does not import torch."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

from cipbench.interfaces.method import Method

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np

    from cipbench.interfaces.view import TrainingData
    from cipbench.learning.model import Model


class LearnedMethod(Method):
    @abstractmethod
    def model_class(self) -> type[Model]:
        """Import the model here, so that listing plugins stays quick."""

    def model_options(self) -> dict[str, Any]:
        """What the model reads as `options`, once its defaults have filled the nulls."""
        # Through `vars`, since a fit depends on a sampling option only once the model reads it.
        return {**dict(self.fit_options), **dict(vars(self)["sample_options"])}

    def fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        self.model = self.model_class().fitted(self, data, rng)

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self.model.sample(y, draws, rng)

    def save(self, folder: Path) -> None:
        self.model.save(folder)

    def load(self, folder: Path) -> None:
        self.model = self.model_class().loaded(self, folder)
