"""Infer the initial temperature from the noisy temperature at t = 1 (Dasgupta et al. 2023)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cipbench import (
    Cases,
    Constant,
    GaussianNoise,
    Pairs,
    Posterior,
    Problem,
    Quantity,
    hookimpl,
    read_tuning,
)
from cipbench_heat.physics import NODES, propagator
from cipbench_heat.posterior import LEAST_NOISE, ExactPosterior
from cipbench_heat.prior import Rectangles, fields

if TYPE_CHECKING:
    import torch

PROPAGATOR = Constant(propagator())


class Heat(Problem):
    """The initial temperature of a plate, 28x28, with an exact posterior."""

    name = "heat"
    presets = {**Problem.presets, "paper": {"pairs": 10_000}}
    method_presets = read_tuning(__file__)
    proving_ground = 1
    x = Quantity((NODES, NODES), "temperature", bounds=(0.0, 4.0), colormap="inferno")
    y_shape = (NODES, NODES)
    noise = GaussianNoise(1.0)
    latents: Rectangles = Rectangles()

    def simulate(self, cases: Cases) -> Pairs:
        z = self.latents.sample_each(cases.rngs)
        return self.measure(fields(z), cases, z)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        E = PROPAGATOR.like(x)
        return E @ x @ E.T

    def denoise(self, x: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        from cipbench_heat.denoiser import denoise

        return denoise(x, sigma)

    def reference(self, y: np.ndarray, noise_scale: float = 1.0) -> Posterior | None:
        return ExactPosterior(y, noise_scale) if noise_scale >= LEAST_NOISE else None


@hookimpl
def cipbench_problems() -> list[type[Problem]]:
    return [Heat]
