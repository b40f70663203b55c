"""Options that the learned methods share."""

from typing import Literal

from pydantic import Field

from cipbench.interfaces.options import Options

AS_PUBLISHED = {"fresh_noise": False, "precision": "float32", "anneal": False}
SMOKE = {"examples": 16_000, "batch": 128, "width": 32, "learning_rate": 5e-3}


class BudgetOptions(Options):
    """Where a value is null, the method picks one to suit the layout of x."""

    examples: int | None = Field(None, ge=1, description="training budget, in examples seen")
    effort: float = Field(1.0, gt=0, description="multiplies that budget")
    seconds: float | None = Field(None, gt=0, description="a wall-clock budget in its place")
    batch: int | None = Field(None, ge=2, le=2**16, description="examples in a step")
    learning_rate: float | None = Field(None, gt=0, description="Adam's largest step size")
    fresh_noise: bool = Field(True, description="redraw the noise in y for each batch, if known")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="auto is bfloat16 where the hardware has it"
    )


class TrainingOptions(BudgetOptions):
    width: int | None = Field(None, ge=4, le=4096, description="units, or first-level channels")


class NetworkOptions(TrainingOptions):
    network: Literal["auto", "dense", "unet"] = Field(
        "auto", description="auto is dense for vectors and low-rank fields"
    )
    depth: int | None = Field(None, ge=1, le=32, description="blocks: in all, or at each level")
    crop: int | None = Field(None, ge=8, description="the side of a `local` training window")


class CentredOptions(NetworkOptions):
    centre: float | None = Field(
        None, ge=0, lt=1, description="on a grid, the share of the budget for a regression"
    )
