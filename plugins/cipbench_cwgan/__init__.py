"""Conditional Wasserstein GANs (Adler and Öktem 2018; Ray et al. 2023)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from cipbench import Method, hookimpl
from cipbench.learning import LearnedMethod, LearningOptions, auto

if TYPE_CHECKING:
    from cipbench.learning import Model


def gan_defaults(**own: float) -> dict[str, dict[str, float]]:
    """Both GANs get the same networks and budget."""
    dense = {"batch": 256, "learning_rate": 1e-3, "pilots": 0}
    unet = {"batch": 16, "learning_rate": 5e-4, "pilots": 16}
    return {
        "vector": dense | own,
        "subspace": dense | own | {"examples": 4_000_000},
        "field": unet | own | {"examples": 604_000, "mean_network": 0.9},
        "residual": unet | own | {"examples": 900_000, "mean_network": 0.81},
    }


class GanOptions(LearningOptions):
    latent_size: int = auto("the size of the generator's noise vector", ge=1, le=4096)
    critic_steps: int = auto("critic steps to a generator step", ge=1)
    penalty: float = auto("the gradient penalty's weight", ge=0)
    penalty_share: float = Field(0.25, gt=0, le=1, description="of each batch, to take it on")
    mean_batches: int = Field(4, ge=1, le=64, description="in a step of the mean network")
    pilots: int = auto("draws whose mean is taken off, around a mean network", ge=0, le=1024)
    activation: Literal["silu", "elu", "leaky_relu"] = Field("silu", description="in both networks")
    plain: bool = Field(False, description="U-Nets at full resolution, with no dense layer")
    anneal: bool = Field(True, description="decay the learning rate and average the weights")


class Gan(LearnedMethod):
    FitOptions = GanOptions
    format_1_defaults = {kind: {"pilots": 0} for kind in ("field", "residual")}
    presets = {
        "smoke": {**LearnedMethod.presets["smoke"], "learning_rate": 1e-3},
        "gpu": {"budget_scale": 4},
    }


class Cwgan(Gan):
    """A conditional WGAN whose critic sees pairs of fields, against mode collapse."""

    name = "cwgan"
    defaults = gan_defaults(penalty=10.0, critic_steps=5, latent_size=8)

    def model_class(self) -> type[Model]:
        from cipbench_cwgan.cwgan import PairGan

        return PairGan


class Cgan(Gan):
    """A conditional WGAN with the full gradient penalty and conditional instance normalisation."""

    name = "cgan"
    presets = {
        **Gan.presets,
        "paper": {"fresh_noise": False, "precision": "float32", "anneal": False, "penalty_share": 1}
        | {"network": "unet", "mean_network": 0, "mask_layers": 0, "plain": True, "width": 32},
    }
    defaults = gan_defaults(penalty=1.0, critic_steps=2, latent_size=32)
    # Instance normalisation learned on crops would be wrong for whole fields.
    defaults["residual"] |= {"crop": 0, "batch": 4, "examples": 112_000}

    def model_class(self) -> type[Model]:
        from cipbench_cwgan.cgan import FullPenaltyGan

        return FullPenaltyGan


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Cwgan, Cgan]
