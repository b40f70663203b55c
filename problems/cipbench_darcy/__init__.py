"""Darcy flow through a medium of two facies, with a Gaussian random field behind it."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from pydantic import Field

from cipbench import (
    Cases,
    GaussianField,
    GaussianNoise,
    Pairs,
    Problem,
    ProblemOptions,
    Quantity,
    hookimpl,
    read_tuning,
)
from cipbench.pde.equation import Equation

if TYPE_CHECKING:
    from torch import Tensor

SENSORS = 8  # along each side
CONTRAST = 1.5  # the steepness of the step between the two facies


class DarcyOptions(ProblemOptions):
    size: int = Field(32, ge=8, le=128, multiple_of=SENSORS, description="cells across")


class Darcy(Problem):
    """The log permeability of a square, 32x32, from 64 pressures."""

    name = "darcy"
    Options = DarcyOptions
    presets = {
        "all": {"cases": 32},
        "smoke": {
            "size": 8,
            "pairs": 256,
            "cases": 8,
            "draws": 16,
            "reference_draws": 16,
            "certify": 0,
        },
    }
    method_presets = read_tuning(__file__)
    y_shape = (SENSORS, SENSORS)
    noise = GaussianNoise(0.002)
    latents: GaussianField

    def __init__(self, options: DarcyOptions | None = None) -> None:
        super().__init__(options)
        size = self.options.size
        self.x = Quantity((size, size), "log permeability", (-1.0, 1.0), colormap="cividis")
        self.latents = GaussianField(self, 1 / 7, 1.5, transform=_facies)
        self._flow = Equation(size, "permeability", source=size**-2)

    def simulate(self, cases: Cases) -> Pairs:
        return self.latents.simulate(cases)

    def forward(self, x: Tensor) -> Tensor:
        step = self.options.size // SENSORS
        return self._flow.solve(x.exp())[:, 0, step // 2 :: step, step // 2 :: step]

    def offers(self) -> frozenset[str]:
        """Without Devito, stored pairs can still be trained on and scored."""
        solves = {"forward", "log_likelihood", "latents", "latent_gradient", "latent_misfit"}
        solves.add("reference")
        return super().offers() - (set() if find_spec("devito") else solves)


def _facies(field: Tensor) -> Tensor:
    return (CONTRAST * field).tanh()


@hookimpl
def cipbench_problems() -> list[type[Problem]]:
    return [Darcy]
