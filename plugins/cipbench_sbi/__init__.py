"""The sbi toolkit's amortised posteriors (Boelts et al. 2025), as a peer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from cipbench import Method, Options, TrainingData, hookimpl

if TYPE_CHECKING:
    from pathlib import Path

    import numpy as np


class Sbi(Method):
    """Flow matching, score matching or a normalising flow from the sbi package."""

    name = "sbi"
    depends_on = ("sbi",)
    extra = "sbi"
    presets = {"smoke": {"examples": 2000, "width": 32}, "gpu": {"examples": 8_000_000}}

    class FitOptions(Options):
        algorithm: Literal["fmpe", "npse", "npe"] = Field("fmpe", description="sbi's trainer")
        examples: int = Field(1_000_000, ge=1, description="budget, rounded up to whole epochs")
        seconds: float | None = Field(None, gt=0, description="a wall-clock budget in its place")
        batch: int = Field(200, ge=2, description="examples in a step")
        learning_rate: float = Field(1e-3, gt=0, description="Adam's largest step size")
        width: int = Field(512, ge=4, le=4096, description="hidden units")
        depth: int = Field(5, ge=1, le=32, description="layers, or transforms of a flow")
        fresh_noise: bool = Field(
            True, description="redraw the noise in y for each batch, if known"
        )

    def fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        with self.meter.warming_up():
            from cipbench_sbi.estimator import Estimator

        self.estimator = Estimator.fitted(self, data, rng)

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self.estimator.sample(y, draws, rng)

    def save(self, folder: Path) -> None:
        self.estimator.save(folder)

    def load(self, folder: Path) -> None:
        from cipbench_sbi.estimator import Estimator

        self.estimator = Estimator.loaded(self, folder)


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Sbi]
