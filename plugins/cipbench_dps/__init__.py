"""Diffusion posterior sampling (Chung et al. 2022)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from cipbench import Method, Options, hookimpl
from cipbench.learning.method import LearnedMethod
from cipbench.learning.options import SMOKE, NetworkOptions

if TYPE_CHECKING:
    from cipbench.learning.model import Model


class Dps(LearnedMethod):
    """A diffusion model of the prior, guided towards y by the physics."""

    name = "dps"
    needs = frozenset({"forward", "log_likelihood"})
    presets = {"smoke": SMOKE | {"steps": 8}, "gpu": {"effort": 8}}
    FitOptions = NetworkOptions

    class SampleOptions(Options):
        weight: float = Field(1.0, ge=0, description="of the guidance; 0 draws from the prior")
        steps: int = Field(64, ge=2, le=10**4, description="each costs a solve and its adjoint")

    def model_class(self) -> type[Model]:
        from cipbench_dps.model import GuidedPrior

        return GuidedPrior


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Dps]
