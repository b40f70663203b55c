"""Conditional Wasserstein GANs (Adler and Öktem 2018; Ray et al. 2023)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from cipbench import Method, hookimpl
from cipbench.learning.method import LearnedMethod
from cipbench.learning.options import AS_PUBLISHED, SMOKE, CentredOptions

if TYPE_CHECKING:
    from cipbench.learning.model import Model


class GanOptions(CentredOptions):
    latent_size: int | None = Field(None, ge=1, le=4096, description="the size of z")
    critic_steps: int | None = Field(None, ge=1, description="critic steps to a generator step")
    penalty: float | None = Field(None, ge=0, description="the gradient penalty's weight")
    penalty_share: float = Field(0.25, gt=0, le=1, description="of each batch, to take it on")
    activation: Literal["silu", "elu", "leaky_relu"] = Field("silu", description="in both networks")
    plain: bool = Field(False, description="U-Nets at full resolution, with no dense layer")
    anneal: bool = Field(True, description="decay the learning rate and average the weights")


class Gan(LearnedMethod):
    FitOptions = GanOptions
    presets = {"smoke": SMOKE | {"learning_rate": 1e-3}, "gpu": {"effort": 4}}


class Cwgan(Gan):
    """A conditional WGAN whose critic sees pairs of fields, against mode collapse."""

    name = "cwgan"

    def model_class(self) -> type[Model]:
        from cipbench_cwgan.cwgan import PairGan

        return PairGan


class Cgan(Gan):
    """A conditional WGAN with the full gradient penalty and conditional instance normalisation."""

    name = "cgan"
    presets = {
        **Gan.presets,
        "paper": AS_PUBLISHED
        | {"network": "unet", "centre": 0, "plain": True, "width": 32, "penalty_share": 1.0},
    }

    def model_class(self) -> type[Model]:
        from cipbench_cwgan.cgan import FullPenaltyGan

        return FullPenaltyGan


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Cwgan, Cgan]
