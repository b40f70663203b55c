"""The options that every learned method takes, and the values that nulls stand for."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from cipbench.interfaces.options import Options

Defaults = Mapping[str, Mapping[str, Any]]
"""Values for null options, by the kind of z: `vector` or `subspace` for a dense network, and
`field` for a U-Net, or `residual` for one that learns from crops. Those under `latents` or
`logarithmic` go over them, for that representation."""

DENSE = {"examples": 3_000_000, "batch": 256, "learning_rate": 2e-3, "width": 128, "depth": 3}
UNET = {"examples": 700_000, "batch": 64, "learning_rate": 3e-3, "width": 16, "depth": 1}
PLAIN_MEAN = {"local_scale": False, "mean_loss": "squares", "spread_bands": 1, "regions": 0.0}
DENSE_PARTS = PLAIN_MEAN | {"crop": 0, "mean_network": 0.0}
UNET_PARTS = {"mean_network": 0.0, "local_scale": True, "mean_loss": "bands", "spread_bands": 3}
DEFAULTS: Defaults = {
    "vector": DENSE | DENSE_PARTS,
    "subspace": DENSE | DENSE_PARTS | {"batch": 512, "width": 256},
    "field": UNET | UNET_PARTS | {"crop": 0, "regions": 0.0},
    "residual": UNET | UNET_PARTS | {"crop": 48, "regions": 0.2},
    "latents": {"local_scale": True, "mean_loss": "bands"},
}


def auto(description: str, **limits: Any) -> Any:
    """An option that is null until the method has seen the pairs, and has its type from then on."""
    return Field(None, description=description, **limits)


class BudgetOptions(Options):
    former_names = {"effort": "budget_scale"}

    examples: int = auto("training budget, in examples seen", ge=1)
    budget_scale: float = Field(1.0, gt=0, description="multiplies that budget")
    seconds: float | None = Field(None, gt=0, description="a wall-clock budget in its place")
    batch: int = auto("examples in a step", ge=2, le=2**16)
    learning_rate: float = auto("Adam's largest step size", gt=0)
    fresh_noise: bool = Field(True, description="redraw the noise in y for each batch, if known")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="auto is bfloat16 where the hardware has it"
    )
    cuda_graphs: bool = Field(False, description="on a GPU, replay each step as a CUDA graph")


class LearningOptions(BudgetOptions):
    former_names = BudgetOptions.former_names | {"centre": "mean_network"}

    representation: Literal[
        "auto", "standard", "range", "logarithmic", "subspace", "residual", "stationary", "latents"
    ] = Field("auto", description="how a network sees x")
    network: Literal["auto", "dense", "unet"] = Field(
        "auto", description="auto is dense for vectors and subspaces"
    )
    width: int = auto("units, or first-level channels", ge=4, le=4096)
    depth: int = auto("blocks: in all, or at each level", ge=1, le=32)
    crop: int = auto("the side of a training window, if any; 0 for whole fields", ge=0)
    mean_network: float = auto("the budget's share for a network of E[x | y]", ge=0, lt=1)
    mean_loss: Literal["squares", "bands"] = auto("what the mean network minimises")
    local_scale: bool = auto("the mean network also predicts the size of each value's error")
    spread_bands: int = auto("rescaled around a mean network", ge=0, le=3)
    regions: float = auto("the budget's share for calibrating contrasts of regions", ge=0, lt=1)
    mask_layers: int = Field(0, ge=0, le=16, description="of the head that outputs a field itself")
    block_loss: float = Field(0.0, ge=0, description="the weight of 4 x 4 means in a field's loss")

    @property
    def kind(self) -> str:
        """Which of the `Defaults` apply, once the representation and the network are chosen."""
        if self.representation in ("residual", "stationary"):
            return "residual"
        if self.representation == "subspace":
            return "subspace"
        return "vector" if self.network == "dense" else "field"

    def described(self) -> str:
        """For the note under a table."""
        network = "dense network" if self.network == "dense" else "U-Net"
        parts = ("mean_network", "spread_bands", "regions", "mask_layers", "block_loss")
        used = [f"{name}={value:g}" for name in parts if (value := getattr(self, name))]
        used += ["mean_loss=bands"] * (self.mean_loss == "bands") + [
            "local_scale"
        ] * self.local_scale
        return ", ".join([f"{network}, representation={self.representation}", *used])
