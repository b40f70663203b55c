"""Hamiltonian Monte Carlo, with all chains as one batch on a CPU or a GPU.

In the coordinates w of `curvature` the energy is |w|^2 / 2 + Phi(w) + |p|^2 / 2, with a small Phi.
The Gaussian part only turns (w, p) in a circle, which is done exactly, and Phi gives kicks between
the turns (Beskos et al. 2011; Shahbaba et al. 2014). So the step need not shrink as parameters are
added that the data say nothing about. A quarter turn gives an independent draw of a Gaussian.
"""

import math

import numpy as np
import torch
from torch import Tensor

from cipbench.interfaces.latents import Latents
from cipbench.mcmc.curvature import Unbounded, Whitening
from cipbench.mcmc.options import McmcOptions
from cipbench.mcmc.trace import Trace

TURN = 1.7  # radians in a trajectory, on average
ACCEPTANCE = 0.88
CAUTIOUS = 0.08  # the share of trajectories with short steps, which free a chain from a stiff spot
ANNEALING, SETTLING = 24, 36  # sweeps of the warm-up
FIRST_SWEEPS = 256
MOST_STEPS = 128
WATCHED = 32  # parameters


class Hamiltonian:
    """Chains at t, which target exp(-(1 - beta) |t|^2 / 2) posterior^beta."""

    def __init__(self, target: Unbounded, t: Tensor, rng: np.random.Generator) -> None:
        self.target, self.t, self.step = target, t, 0.3
        self._generator = torch.Generator(target.device).manual_seed(int(rng.integers(2**63)))
        self._density, self._gradient = target.slope(t)

    def restart(self, some: slice, t: Tensor) -> None:
        self.t[some] = t
        self._density, self._gradient = self.target.slope(self.t)

    def refresh(self) -> float:
        """Measure the curvature where the chains are now. Returns its largest eigenvalue."""
        self._values, self._axes = self.target.curvature(self.t, self._generator)
        return float(self._values.max()) if len(self._values) else 0.0

    def aim(self, centre: Tensor, beta: float = 1.0) -> None:
        """Only the informed directions are centred: elsewhere the chains' mean is mere noise."""
        shrink = (1 + beta * self._values).rsqrt()
        informed = self._axes @ (centre @ self._axes * (1 - shrink**2))
        self._beta, self._white = beta, Whitening(informed, self._axes, shrink)

    def sweep(self) -> Tensor:
        """One trajectory of each chain, of its own random length. Returns the mean acceptance."""
        white, steps = self._white, min(math.ceil(TURN / self.step), MOST_STEPS)
        jitter, hurdle = self.t.new_empty(2, len(self.t), 1).uniform_(generator=self._generator)
        angle = min(TURN / steps, self.step) * torch.where(
            jitter < CAUTIOUS, 0.3, 0.6 + 0.8 * jitter
        )
        cos, sin = angle.cos(), angle.sin()
        w, p = white.times(self.t - white.centre, -1), torch.empty_like(self.t)
        start = self._energy(self.t, self._density, p.normal_(generator=self._generator))
        t, density, gradient = self.t, self._density, self._gradient
        force = self._force(t, w, gradient)
        for number in range(steps):
            p = p.addcmul(angle if number else angle / 2, force)
            w, p = (cos * w).addcmul_(sin, p), (cos * p).addcmul_(sin, w, value=-1)
            # A chain that has blown up is rejected below, and must not reach the physics.
            t = (white.centre + white.times(w)).nan_to_num_(0).clamp_(-50, 50)
            density, gradient = self.target.slope(t)
            force = self._force(t, w, gradient)
        gain = start - self._energy(t, density, p.addcmul(angle / 2, force))
        sound = t.abs().amax(1) < 50
        chance = torch.where(sound, gain.clamp_max(0).exp().nan_to_num(0), 0)
        moved = hurdle < chance[:, None]
        self.t, self._gradient = t.where(moved, self.t), gradient.where(moved, self._gradient)
        self._density = density.where(moved[:, 0], self._density)
        return chance.mean()

    def adapt(self, rate: float) -> None:
        """A sweep, after which the step moves towards the one that is accepted often enough."""
        self.step = min(self.step * math.exp(rate * (float(self.sweep()) - ACCEPTANCE)), TURN)

    def _energy(self, t: Tensor, density: Tensor, p: Tensor) -> Tensor:
        return ((1 - self._beta) * t.square().sum(1) + p.square().sum(1)) / 2 - self._beta * density

    def _force(self, t: Tensor, w: Tensor, gradient: Tensor) -> Tensor:
        """Minus the gradient of Phi."""
        return w + self._white.times(
            gradient if self._beta == 1 else (-t).lerp(gradient, self._beta)
        )


def hamiltonian(
    latents: Latents,
    y: np.ndarray,
    options: McmcOptions,
    effective: float,
    rng: np.random.Generator,
    truth: np.ndarray | None = None,
    device: str = "cpu",
) -> Trace:
    """As `explore`. The chains start from the prior, and the likelihood is turned up slowly."""
    target, count = Unbounded(latents, y, rng, device), options.gradient_chains
    chains = Hamiltonian(target, target.from_z(latents.sample_prior(count, rng)), rng)
    sharpest = max(chains.refresh(), 1.0)
    for sweep, beta in enumerate(np.geomspace(1 / sharpest, 1, ANNEALING).tolist()):
        if sweep == ANNEALING // 2:
            chains.refresh()
        chains.aim(chains.t.mean(0), beta)
        chains.adapt(1.0)
    if truth is not None:
        chains.restart(slice(-(count // 4), None), target.from_z(truth[None]))
    centre = chains.t.mean(0)
    for rate in (0.7, 0.25):
        chains.refresh()
        chains.aim(centre)
        centre = torch.zeros_like(centre)
        for _ in range(SETTLING // 2):
            chains.adapt(rate)
            centre += chains.t.mean(0) / (SETTLING // 2)
    states: list[np.ndarray] = []
    block, slowest = max(FIRST_SWEEPS, int(effective / count)), np.arange(WATCHED)
    while True:
        sweeps = []
        for _ in range(min(block, options.max_sweeps - len(states))):
            chains.sweep()
            sweeps.append(target.to_z(chains.t)[0])
        states += list(torch.stack(sweeps).numpy(force=True))
        spent, block = len(states) == options.max_sweeps, len(states) // 16
        # Judging every parameter takes long, so the slowest ones must pass first.
        watched = np.stack([state.take(slowest, 1, mode="wrap") for state in states])
        if spent or Trace(watched).converged(effective):
            if (trace := Trace(np.stack(states))).converged(effective) or spent:
                return trace
            slowest = np.union1d(slowest, trace.diagnostics[0].argsort()[-WATCHED:])
