"""Conditional score models (Dasgupta et al. 2023)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from cipbench import Method, Options, hookimpl
from cipbench.learning.method import LearnedMethod
from cipbench.learning.options import SMOKE, NetworkOptions

if TYPE_CHECKING:
    from cipbench.learning.model import Model


class Csgm(LearnedMethod):
    """A conditional score model with a few-step solver."""

    name = "csgm"
    presets = {"smoke": SMOKE | {"steps": 6}, "gpu": {"effort": 8}}

    class FitOptions(NetworkOptions):
        weight_decay: float | None = Field(None, ge=0, description="AdamW's weight decay")
        sigma_typical: float | None = Field(
            None, gt=0, description="median noise level in training"
        )
        sigma_data: float | None = Field(None, gt=0, description="below this the denoiser keeps x")

    class SampleOptions(Options):
        steps: int | None = Field(None, ge=2, le=1000, description="network evaluations a draw")
        sigma_min: float | None = Field(None, gt=0, lt=4, description="the last noise level")

    def model_class(self) -> type[Model]:
        from cipbench_csgm.model import ScoreModel

        return ScoreModel


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Csgm]
