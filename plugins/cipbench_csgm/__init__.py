"""Conditional score models (Dasgupta et al. 2023)."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from cipbench import Method, Options, hookimpl
from cipbench.learning.method import LearnedMethod
from cipbench.learning.options import (
    AS_PUBLISHED,
    SMOKE,
    BudgetOptions,
    CentredOptions,
    TrainingOptions,
)
from cipbench.store.files import write_json

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np

    from cipbench import TrainingData
    from cipbench.learning.model import Model

INHERITED = "teacher.json"
SHAPING = ("width", "depth", "crop", "centre", "sigma_data")  # what a student inherits


class Csgm(LearnedMethod):
    """A conditional score model with a few-step solver."""

    name = "csgm"
    presets = {"smoke": SMOKE | {"steps": 6}, "gpu": {"effort": 8}}

    class FitOptions(CentredOptions):
        weight_decay: float | None = Field(None, ge=0, description="of both optimisers")
        sigma_typical: float | None = Field(
            None, gt=0, description="median noise level in training"
        )
        sigma_data: float | None = Field(None, gt=0, description="below this the denoiser keeps x")

    class SampleOptions(Options):
        steps: int | None = Field(None, ge=2, le=1000, description="network evaluations a draw")
        sigma_min: float | None = Field(None, gt=0, lt=4, description="the last noise level")

    def model_class(self) -> type[Model]:
        from cipbench_csgm.tuned import ScoreModel

        return ScoreModel


class CsgmFast(LearnedMethod):
    """The score model distilled to two network evaluations."""

    name = "csgm-fast"
    builds_on = "csgm"
    presets = {"smoke": {"examples": 256, "batch": 16}, "gpu": {"effort": 8}}

    class FitOptions(BudgetOptions):
        sigma_middle: float | None = Field(None, gt=0, description="where the two steps meet")

    def model_class(self) -> type[Model]:
        from cipbench_csgm.distilled import DistilledModel

        return DistilledModel

    def model_options(self) -> dict[str, Any]:
        return self._inherited | super().model_options()

    def fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        assert isinstance(self.base, Csgm)
        teacher = vars(self.base.model.options)
        self._inherited = {key: teacher.get(key) for key in SHAPING}
        super().fit(data, rng)

    def save(self, folder: Path) -> None:
        write_json(folder / INHERITED, self._inherited)
        super().save(folder)

    def load(self, folder: Path) -> None:
        self._inherited = json.loads((folder / INHERITED).read_bytes())
        super().load(folder)


class CsgmNcsn(LearnedMethod):
    """The score model as published: NCSNv2 and annealed Langevin dynamics."""

    name = "csgm-ncsn"
    needs = frozenset({"grid"})
    presets = {
        "smoke": {"examples": 256, "batch": 16, "width": 4, "levels": 3, "steps": 1},
        # A draw takes hundreds of network evaluations, so two cores can afford only a few.
        "cpu": {"problem.cases": 16, "problem.draws": 32},
        "gpu": {"problem.cases": 16, "width": 32, "batch": 128, "examples": 1_500_000},
        "paper": AS_PUBLISHED | {"width": 128},
    }

    class FitOptions(TrainingOptions):
        size: Literal["small", "large"] = Field("large", description="four stages or five")
        sigma_max: float | None = Field(None, gt=0, description="sigma_1; derived if null")
        sigma_min: float = Field(0.01, gt=0, description="sigma_L, for x scaled to [0, 1]")
        levels: int | None = Field(None, ge=2, le=10**4, description="L; derived if null")
        anneal: bool = Field(True, description="decay the learning rate")

    class SampleOptions(Options):
        steps: int = Field(5, ge=1, le=1000, description="T, Langevin steps at each level")
        step_size: float | None = Field(None, gt=0, description="epsilon; derived if null")

    def model_class(self) -> type[Model]:
        from cipbench_csgm.ncsn import NcsnModel

        return NcsnModel


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Csgm, CsgmFast, CsgmNcsn]
