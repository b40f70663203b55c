"""Conditional score models (Dasgupta et al. 2023)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from cipbench import Method, Options, hookimpl
from cipbench.learning import BudgetOptions, LearnedMethod, LearningOptions, auto

if TYPE_CHECKING:
    from cipbench.learning import Model
    from cipbench.learning.pipeline import Pipeline

ON_A_GRID = {"weight_decay": 0.15, "sigma_data": 0.5, "steps": 10, "sigma_min": 0.05}


class Csgm(LearnedMethod):
    """A conditional score model with a few-step solver."""

    name = "csgm"
    presets = {
        "smoke": {**LearnedMethod.presets["smoke"], "steps": 6},
        "gpu": {**LearnedMethod.presets["gpu"], "cuda_graphs": True},
    }
    defaults = {
        "vector": {"learning_rate": 4e-3, "weight_decay": 0.1, "width": 96, "depth": 4}
        | {"sigma_typical": 0.2, "sigma_data": 1.0, "steps": 32, "sigma_min": 0.003},
        "subspace": {"weight_decay": 0.0}
        | {"sigma_typical": 1.0, "sigma_data": 0.05, "steps": 12, "sigma_min": 0.1},
        "field": ON_A_GRID | {"examples": 680_000, "mean_network": 0.8, "sigma_typical": 1.5},
        "residual": ON_A_GRID | {"examples": 1_050_000, "mean_network": 0.75, "sigma_typical": 2.0},
        "latents": {"examples": 600_000, "batch": 64, "mean_network": 0.7, "sigma_typical": 0.7}
        | {"weight_decay": 0.15, "steps": 16, "sigma_min": 0.01},
    }

    class FitOptions(LearningOptions):
        weight_decay: float = auto("of both optimisers", ge=0)
        sigma_typical: float = auto("median noise level in training", gt=0)
        sigma_data: float = auto("below this the denoiser keeps z", gt=0)

    class SampleOptions(Options):
        steps: int = auto("network evaluations a draw", ge=2, le=1000)
        sigma_min: float = auto("the last noise level", gt=0, lt=4)

    def model_class(self) -> type[Model]:
        from cipbench_csgm.score_model import ScoreModel

        return ScoreModel


class FlowMatching(Csgm):
    """Conditional flow matching: the score model, with other weights and levels."""

    name = "flow-matching"

    def model_class(self) -> type[Model]:
        from cipbench_csgm.flow import FlowModel

        return FlowModel


class CsgmPhysics(Csgm):
    """The score model with the forward map in the loop."""

    name = "csgm-physics"
    needs = frozenset({"forward", "noise"})
    presets = {
        **Csgm.presets,
        "smoke": {**Csgm.presets["smoke"], "stages": 2, "iterations": 4},
    }
    defaults = {
        **Csgm.defaults,
        "field": {**Csgm.defaults["field"], "examples": 240_000, "stages": 3},
        "residual": {**Csgm.defaults["residual"], "examples": 600_000, "mean_network": 0.9}
        | {"stages": 7, "batch": 32, "learning_rate": 4e-3, "weight_decay": 0.05},
        "latents": {**Csgm.defaults["latents"], "examples": 200_000},
        **{kind: {**Csgm.defaults[kind], "stages": 0} for kind in ("vector", "subspace")},
    }

    class FitOptions(Csgm.FitOptions):
        stages: int = auto("that refine a U-Net's first estimate", ge=0, le=64)
        iterations: int = Field(8, ge=1, le=256, description="of each linear solve for a field")

    class SampleOptions(Csgm.SampleOptions):
        anchor: Literal["auto", "none", "data", "mean"] = Field(
            "auto", description="of the draws' correction; auto did best on held-out pairs"
        )

    def pipeline_class(self) -> type[Pipeline]:
        from cipbench_csgm.physics import PhysicsPipeline

        return PhysicsPipeline


class CsgmFast(LearnedMethod):
    """The score model distilled to two network evaluations."""

    name = "csgm-fast"
    builds_on = "csgm"
    presets = {**LearnedMethod.presets, "smoke": {"examples": 256, "batch": 16}}
    defaults = {
        "vector": {"examples": 1_000_000, "sigma_middle": 0.5},
        "subspace": {"examples": 1_600_000, "learning_rate": 6e-4, "sigma_middle": 2.0},
        "field": {"examples": 12_000, "batch": 16, "learning_rate": 1e-3, "sigma_middle": 1.5},
        "residual": {"examples": 16_000, "batch": 16, "learning_rate": 1e-3, "sigma_middle": 1.5},
    }

    class FitOptions(BudgetOptions):
        sigma_middle: float = auto("where the two steps meet", gt=0)

    class ModelOptions(Csgm.FitOptions, FitOptions):
        pass

    def model_class(self) -> type[Model]:
        from cipbench_csgm.distilled import DistilledModel

        return DistilledModel


class CsgmNcsn(LearnedMethod):
    """The score model as published: NCSNv2 and annealed Langevin dynamics."""

    name = "csgm-ncsn"
    needs = frozenset({"grid"})
    presets = {
        "smoke": {"examples": 256, "batch": 16, "width": 4, "levels": 3, "steps": 1},
        # A draw takes hundreds of network evaluations, so two cores can afford only a few.
        "cpu": {"problem.draws": 16},
        "gpu": {"problem.draws": 64, "width": 32, "batch": 128, "examples": 1_500_000},
        "paper": {"fresh_noise": False, "precision": "float32", "anneal": False, "width": 128},
    }
    defaults = {
        kind: {"examples": 80_000, "batch": 16, "crop": 0} for kind in ("field", "residual")
    }

    class FitOptions(LearningOptions):
        representation: Literal["standard", "range", "logarithmic", "residual"] = Field(
            "range", description="how the network sees x"
        )
        network: Literal["unet"] = Field("unet", description="NCSNv2 is one")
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
    return [Csgm, CsgmPhysics, FlowMatching, CsgmFast, CsgmNcsn]
