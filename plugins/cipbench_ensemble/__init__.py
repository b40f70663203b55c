"""The ensemble smoother with multiple data assimilation (Emerick and Reynolds 2013).

With g the misfit in units of the noise, n white noise, and covariances over the ensemble,

    x += C_xg (C_gg + a I)^-1 (sqrt(a) n - g(x))

for several a whose inverses add up to 1. For a Gaussian prior and linear physics it is exact as
the ensemble grows.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from cipbench import Method, Options, TrainingData, hookimpl

if TYPE_CHECKING:
    from torch import Generator, Tensor

DECADES = 100.0  # a positive x whose largest value is this many times its least is taken in ln x


class EsMda(Method):
    """Training examples, moved towards the data by a few ensemble Kalman updates."""

    name = "es-mda"
    needs = frozenset({"forward", "noise"})
    presets = {"smoke": {"members": 32, "steps": 2}}

    class FitOptions(Options):
        members: int = Field(512, ge=4, le=2**14, description="training examples in the ensemble")

    class SampleOptions(Options):
        steps: int = Field(8, ge=1, le=256, description="each costs a solve for every member")
        growth: float = Field(1.0, ge=1, le=100, description="of 1 / a from each step to the next")

    def fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        self.members = data.x[rng.permutation(len(data.x))[: self.fit_options.members]]
        self.logarithmic = bool(0 < DECADES * data.x.min() < data.x.max())
        self.meter.notes["logarithmic"] = self.logarithmic

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        import torch

        from cipbench.learning.training.trainer import seeded

        given = torch.as_tensor(y, dtype=torch.float32, device=self.device)
        runs = range(-(-draws // len(self.members)))
        ensembles = [self._smoothed(given, seeded(rng, self.device)) for _ in runs]
        return torch.cat(ensembles)[:draws].numpy(force=True)

    def _smoothed(self, y: Tensor, generator: Generator) -> Tensor:
        """The whole ensemble (member, *x) after its last update."""
        import torch

        from cipbench.learning import normal

        assert self.problem.noise
        options, misfit = self.sample_options, self.problem.noise.misfit(y)
        start = torch.tensor(self.members, device=self.device)
        x = (start.log() if self.logarithmic else start).flatten(1)

        def fields(x: Tensor) -> Tensor:
            return (x.exp() if self.logarithmic else x).view(start.shape)

        shares = options.growth ** np.arange(1.0 - options.steps, 1)
        for share in shares / shares.sum():
            g = misfit(self.problem.forward(self.problem.x.clipped(fields(x)))).flatten(1)
            wanted = normal(g.shape, generator) - share**0.5 * g
            spread = (g - g.mean(0)) * (share / (len(x) - 1)) ** 0.5
            x = x + _gain(wanted, spread, (x - x.mean(0)) / (len(x) - 1) ** 0.5)
        return self.problem.x.clipped(fields(x))


def _gain(W: Tensor, G: Tensor, X: Tensor) -> Tensor:
    """W (G'G + I)^-1 G' X for rows of members, by the smaller of the two systems that give it."""
    import torch

    wide, G, W = len(G) < G.shape[1], G.double(), W.double()
    system = G @ G.T if wide else G.T @ G
    system.diagonal().add_(1)
    if wide:
        return torch.linalg.solve(system, W @ G.T, left=False).float() @ X
    return torch.linalg.solve(system, W, left=False).float() @ (G.T.float() @ X)


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [EsMda]
