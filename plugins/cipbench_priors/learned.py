"""The learned prior. Its network sees a representation z of x, but its face is the whole field."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cipbench.diffusion import DiffusionPrior
from cipbench.learning import LearnedMethod, LearningOptions, auto

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np
    from torch import Tensor

    from cipbench import TrainingData
    from cipbench.learning import Model

DENSE = {"slopes": False, "weight_decay": 0.0}
ON_A_GRID = {"examples": 500_000, "learning_rate": 6e-3, "slopes": True, "weight_decay": 0.1}
ON_A_GRID |= {"sigma_data": 0.5, "sigma_typical": 0.7, "sigma_min": 0.02, "balance": 0.0}


class LearnedPrior(LearnedMethod, DiffusionPrior):
    """A diffusion model of x alone, which guided samplers build on."""

    name = "diffusion-prior"
    defaults = {
        "vector": DENSE
        | {"batch": 512, "width": 96}
        | {"sigma_data": 1.0, "sigma_typical": 0.3, "sigma_min": 0.01, "balance": 0.0},
        "subspace": DENSE
        | {"examples": 4_000_000, "learning_rate": 6e-3}
        | {"sigma_data": 0.02, "sigma_typical": 1.5, "sigma_min": 0.2, "balance": 0.75},
        "field": ON_A_GRID,
        "residual": ON_A_GRID,
    }
    format_1_defaults = {
        "subspace": {"sigma_data": 0.05, "sigma_min": 0.1},
        "field": {"slopes": False},
    }

    class FitOptions(LearningOptions):
        weight_decay: float = auto("of both optimisers", ge=0)
        sigma_typical: float = auto("median noise level in training", gt=0)
        sigma_data: float = auto("below this the denoiser keeps z", gt=0)
        sigma_min: float = auto("the last noise level that samplers go to", gt=0, lt=4)
        balance: float = auto("a level's weight is its usual error to minus this power", ge=0, le=1)
        slopes: bool = auto("also give a U-Net the differences between neighbours")

    def model_class(self) -> type[Model]:
        from cipbench_priors.model import PriorModel

        return PriorModel

    def fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        super().fit(data, rng)
        self._set_units()

    def load(self, folder: Path) -> None:
        super().load(folder)
        self._set_units()

    def denoise(self, x: Tensor, sigma: Tensor | float) -> Tensor:
        from cipbench.diffusion.denoiser import levels

        seen = self.pipeline.x
        z = seen.project(((x - self.centre) / self.scale).float().reshape(-1, *seen.mean.shape))
        z = self.pipeline.model(z, levels(sigma, z) / self._step)
        return (self.centre + self.scale * seen.unproject(z).reshape(x.shape)).to(x.dtype)

    def encode(self, x: Tensor) -> Tensor:
        return self.pipeline.x.warp(x) / self._unit

    def decode(self, x: Tensor) -> Tensor:
        return self.pipeline.x.unwarp(x * self._unit).where(self._varies, self._mean)

    def _set_units(self) -> None:
        """Noise is equal in all values, so those of unequal spread are brought to their mean
        spread. A field of one channel stays as it is."""
        seen, shape = self.pipeline.x, self.problem.x.shape
        mean, sd = (one.expand_as(seen.mean).reshape(shape) for one in (seen.mean, seen.scale))
        self.scale = float(sd.double().square().mean().sqrt()) or 1.0
        self._varies, self._mean = sd > 0, seen.unwarp(mean)
        self._unit = (sd / self.scale).where(self._varies, 1)
        self.centre = mean / self._unit
        self._step = self.scale / float(getattr(seen, "gain", 1))  # the level that is 1 in z
        largest = float(self.pipeline.model.get_buffer("sigma_max"))
        self.sigma_range = (
            largest * self._step,
            dict(self.pipeline.options)["sigma_min"] * self._step,
        )
