"""Elastography of the optic nerve head (Dasgupta et al. 2023)."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cipbench import Cases, Pairs, Posterior, Problem, Quantity, hookimpl, read_tuning
from cipbench.references.stored import shipped_posterior
from cipbench_helmholtz.grid import SIZE, WAVE
from cipbench_helmholtz.prior import NOISE, SOFTEST, NerveHead

if TYPE_CHECKING:
    import torch

REFERENCES = Path(__file__).parent / "references"


class Helmholtz(Problem):
    """The shear modulus around the optic nerve head, 64x64, from a wave's amplitude."""

    name = "helmholtz"
    presets = {
        "smoke": {"pairs": 256, "cases": 8, "draws": 16, "reference_draws": 16, "certify": 0},
        **{preset: {"pairs": 12_000} for preset in ("cpu", "gpu")},
        "paper": {"pairs": 12_000, "draws": 300},
    }
    method_presets = read_tuning(__file__)
    x = Quantity((SIZE, SIZE), "kPa", bounds=(SOFTEST, float(NerveHead.high.max())))
    y_shape = (2, SIZE, SIZE)
    noise = NOISE
    latents: NerveHead = NerveHead()

    def simulate(self, cases: Cases) -> Pairs:
        z = self.latents.sample_each(cases.rngs)
        return self.measure(self.latents.fields(z), cases, z)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return WAVE.solve(x)

    def reference(self, y: np.ndarray) -> Posterior | None:
        return shipped_posterior(self, REFERENCES, y)

    def offers(self) -> frozenset[str]:
        """Without Devito, stored pairs can still be trained on and scored."""
        solves = {"forward", "log_likelihood", "latents", "latent_misfit"}
        return super().offers() - (set() if find_spec("devito") else solves)

    def certifies(self) -> bool:
        return super().certifies() and bool(find_spec("devito"))


@hookimpl
def cipbench_problems() -> list[type[Problem]]:
    return [Helmholtz]
