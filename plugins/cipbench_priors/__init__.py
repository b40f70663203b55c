"""Priors for guided samplers to share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cipbench import Method, hookimpl
from cipbench.diffusion import DiffusionPrior
from cipbench.learning import LearnedMethod, LearningOptions, auto

if TYPE_CHECKING:
    from torch import Tensor

    from cipbench.learning import Model


class LearnedPrior(LearnedMethod, DiffusionPrior):
    """A diffusion model of x alone, which guided samplers build on."""

    name = "diffusion-prior"
    defaults = {
        "vector": {"batch": 512, "width": 96}
        | {"sigma_data": 1.0, "sigma_typical": 0.3, "sigma_min": 0.01},
        "subspace": {"sigma_data": 0.05, "sigma_typical": 2.0, "sigma_min": 0.1},
        "field": {"examples": 400_000, "sigma_data": 0.5, "sigma_typical": 1.0, "sigma_min": 0.02},
    }

    class FitOptions(LearningOptions):
        sigma_typical: float = auto("median noise level in training", gt=0)
        sigma_data: float = auto("below this the denoiser keeps z", gt=0)
        sigma_min: float = auto("the last noise level that samplers go to", gt=0, lt=4)

    def model_class(self) -> type[Model]:
        from cipbench_priors.model import PriorModel

        return PriorModel

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pipeline.x.shape

    def denoise(self, z: Tensor, sigma: Tensor) -> Tensor:
        return self.pipeline.model(z, sigma)

    def decode(self, z: Tensor) -> Tensor:
        return self.pipeline.x.decode(z)

    def sigma_range(self) -> tuple[float, float]:
        largest = self.pipeline.model.get_buffer("sigma_max")
        return float(largest), dict(self.pipeline.options)["sigma_min"]


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [LearnedPrior]
