"""The best linear answer: x | y ~ N(m + K (y - m_y), C), fitted to the pairs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cipbench import GaussianNoise, Method, TrainingData

if TYPE_CHECKING:
    from torch import Tensor

MAX_RANK = 1024  # of the gain K and of the correlated part of C


class Gaussian(Method):
    """A linear-Gaussian fit to the pairs."""

    name = "gaussian"

    def fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        import torch

        noise, count = self.problem.noise, len(data.x)
        clean = data.y_clean if isinstance(noise, GaussianNoise) else None
        if isinstance(noise, GaussianNoise) and clean is not None:
            # Fresh noise in closed form: in its own units it adds 1 to each variance of y.
            y, added = clean.reshape(count, -1), 1.0
            self.y_scale = np.broadcast_to(noise.sd, clean.shape[1:]).ravel()
        else:
            y, added = data.y.reshape(count, -1), 0.0
            self.y_scale = _scale(y)
        x = data.x.reshape(count, -1)
        self.y_mean, self.x_mean, self.x_scale = y.mean(0, float), x.mean(0, float), _scale(x)
        y_code = torch.from_numpy((y - self.y_mean) / self.y_scale)
        x_code = torch.from_numpy((x - self.x_mean) / self.x_scale)

        # Without the noise model, a fit on as many axes as pairs would leave no residual.
        variances, axes = _axes(y_code, MAX_RANK if added else min(MAX_RANK, count // 8 or 1), rng)
        scores = y_code @ axes
        gain = scores.T @ x_code / count / (variances + added)[:, None]
        residuals = x_code.addmm_(scores, gain, alpha=-1)
        if not added:
            residuals *= (count / (count - len(variances) - 1)) ** 0.5
        rows = torch.cat([residuals.div_(count**0.5), added * gain])  # C = rows^T rows
        variances, directions = _axes(rows, MAX_RANK, rng)
        factor = (directions * (variances * len(rows)).sqrt()).T
        self.rest = (rows.square().sum(0) - factor.square().sum(0)).clamp_min(0).sqrt().numpy()
        self.y_axes, self.gain, self.factor = axes.numpy(), gain.numpy(), factor.float().numpy()

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        mean = (y.ravel() - self.y_mean) / self.y_scale @ self.y_axes @ self.gain
        correlated = rng.standard_normal((draws, len(self.factor)), np.float32) @ self.factor
        code = mean + correlated + self.rest * rng.standard_normal(correlated.shape, np.float32)
        x: np.ndarray = self.x_mean + self.x_scale * code
        return x.reshape(draws, *self.problem.x.shape)


def _scale(values: np.ndarray) -> np.ndarray:
    sd: np.ndarray = values.std(0, float)
    return np.where(sd > 0, sd, 1.0)


def _axes(rows: Tensor, rank: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The leading eigenvalues and eigenvectors of rows^T rows / len(rows)."""
    import torch

    basis = None
    if rows.shape[1] > rank:  # a randomised range finder, in place of a huge covariance matrix
        probe = torch.from_numpy(rng.standard_normal((rank, len(rows))))
        basis = torch.linalg.qr(rows.T @ (rows @ (probe @ rows).T)).Q
        rows = rows @ basis
    values, vectors = torch.linalg.eigh(rows.T @ rows / len(rows))
    keep = values > 1e-10 * values[-1]
    return values[keep], vectors[:, keep] if basis is None else basis @ vectors[:, keep]
