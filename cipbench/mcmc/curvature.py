"""A density in coordinates where its posterior is nearly standard normal.

First t, in which the prior has no bounds and unit variance. Then w, with t = centre + A w and
A^-2 = I + H. H is the Gauss-Newton curvature of the misfit, J'J, averaged over the chains. The data
inform few directions, so H is kept as its leading eigenpairs (Cui et al. 2016).
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cipbench.interfaces.latents import Latents

PRIOR_DRAWS = 2048
PROBES = 512, 2048  # products with J' for one H: at least, and at most
WEAKEST = 0.1  # of the eigenvalues kept, where the prior's is 1
STEP = 1e-3  # of finite differences


class Unbounded:
    """The posterior over t: z itself, its logarithm from one bound or its logit between two."""

    def __init__(
        self, latents: Latents, y: np.ndarray, rng: np.random.Generator, device: str
    ) -> None:
        self._latents, self.device = latents, device
        self.y, self._low, self._high = map(self.tensor, (y, latents.low, latents.high))
        self._bounded = bool(np.isfinite([latents.low, latents.high]).any())
        self._above, self._below = self._low.isfinite(), self._high.isfinite()
        self._low, self._high = (bound.nan_to_num(0, 0, 0) for bound in (self._low, self._high))
        self._mean, self._sd = self.tensor(0.0), self.tensor(1.0)
        sd, mean = torch.std_mean(self.from_z(latents.sample_prior(PRIOR_DRAWS, rng)), 0)
        # A prior that may well be standard is taken to be, without the noise of these estimates.
        if max(mean.abs().max(), (sd - 1).abs().max()) > 6 / PRIOR_DRAWS**0.5:
            self._mean, self._sd = mean, sd

    def tensor(self, values: np.ndarray | float) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)

    def from_z(self, z: np.ndarray) -> Tensor:
        t = self.tensor(z)
        from_low = torch.where(self._above, t - self._low, 1).clamp_min(1e-300).log()
        from_high = torch.where(self._below, self._high - t, 1).clamp_min(1e-300).log()
        return (
            torch.where(self._above | self._below, from_low - from_high, t) - self._mean
        ) / self._sd

    def to_z(self, t: Tensor) -> tuple[Tensor, Tensor | float]:
        """With the logarithm of the Jacobian, up to a constant."""
        u = self._mean + self._sd * t if self._sd.ndim else t
        if not self._bounded:
            return u, 0.0
        both, sign = self._above & self._below, self._above.double() - self._below.double()
        between = torch.lerp(self._low, self._high, u.sigmoid())
        one_sided = self._low + self._high + sign * (sign * u).exp()
        slopes = torch.where(both, -2 * (u / 2).logaddexp(-u / 2), sign * u)
        return torch.where(both, between, torch.where(sign != 0, one_sided, u)), slopes.sum(1)

    def slope(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The log density (chain,), and its gradient."""
        with torch.enable_grad():
            z, stretch = self.to_z(t := t.detach().requires_grad_())
            density = self._latents.log_density(z, self.y) + stretch
            return density.detach(), torch.autograd.grad(density.sum(), t)[0]

    def curvature(self, t: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The eigenvalues and eigenvectors (parameter, rank) of H, around the chains at t."""
        with torch.enable_grad():
            misfit = self._latents.misfit(self.to_z(t := t.detach().requires_grad_())[0], self.y)
        if misfit is None:
            values, axes = torch.linalg.eigh(self._hessian(t.detach()))
        else:
            rows = _jacobian_rows(misfit, t, generator)
            wide = len(rows) < rows.shape[1]
            values, axes = torch.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
            axes = rows.T @ axes / values.clamp_min(WEAKEST).sqrt() if wide else axes
        return values[values > WEAKEST], axes[:, values > WEAKEST]

    def _hessian(self, t: Tensor) -> Tensor:
        """Less the prior's, by differences at the best chain, for a likelihood with no misfit."""
        density, gradient = self.slope(t)
        best, eye = density.argmax(), torch.eye(t.shape[1], dtype=t.dtype, device=t.device)
        ahead = torch.cat([self.slope(t[best] + STEP * part)[1] for part in eye.split(64)])
        columns = (gradient[best] - ahead).nan_to_num(0, 0, 0) / STEP
        return (columns + columns.T) / 2 - eye


def _jacobian_rows(misfit: Tensor, t: Tensor, generator: torch.Generator) -> Tensor:
    """R such that R'R estimates the chains' mean of J'J. Each row is one measured value's gradient
    at one chain; or, where there are too many values, that of their sum with random signs."""
    chains, values = misfit.shape
    each = -(-PROBES[0] // values)  # chains for each value
    rounds = -(-min(each * values, PROBES[1]) // chains)
    order = torch.randperm(rounds * chains, generator=generator, device=t.device)
    rows = []
    for chosen in order.view(rounds, chains):
        if values > PROBES[1]:
            weights = (
                torch.empty_like(misfit).normal_(generator=generator).sign() / len(order) ** 0.5
            )
        else:
            repeats = (len(order) - 1 - chosen % values) // values + 1
            weights = torch.zeros_like(misfit).scatter_(1, chosen[:, None] % values, 1.0)
            weights /= repeats[:, None].double().sqrt()
        rows.append(torch.autograd.grad(misfit, t, weights, retain_graph=True)[0])
    return torch.cat(rows).nan_to_num(0, 0, 0)


@dataclass(frozen=True)
class Whitening:
    """A = I + V diag(shrink - 1) V', with shrink = (1 + eigenvalue)^(-1/2)."""

    centre: Tensor
    axes: Tensor
    shrink: Tensor

    def times(self, vectors: Tensor, power: int = 1) -> Tensor:
        """A^power on each row. A is symmetric, so this also carries a gradient from t to w."""
        return vectors.addmm(vectors @ self.axes * (self.shrink**power - 1), self.axes.T)
