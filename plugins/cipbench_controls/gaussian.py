"""The best linear answer: x | y ~ N(m + K (y - m_y), C), fitted to the pairs."""

import numpy as np

from cipbench import GaussianNoise, Method, TrainingData, global_seed
from cipbench.support.arrays import principal_axes

MAX_RANK = 1024  # of the gain K and of the correlated part of C


class Gaussian(Method):
    """A linear-Gaussian fit to the pairs."""

    name = "gaussian"

    def fit(self, data: TrainingData, rng: np.random.Generator) -> None:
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
        y_code, x_code = (y - self.y_mean) / self.y_scale, (x - self.x_mean) / self.x_scale

        # Without the noise model, a fit on as many axes as pairs would leave no residual.
        variances, axes = _axes(y_code, MAX_RANK if added else min(MAX_RANK, count // 8 or 1), rng)
        scores = y_code @ axes
        gain = scores.T @ x_code / count / (variances + added)[:, None]
        x_code -= scores @ gain
        x_code /= (count if added else count - len(variances) - 1) ** 0.5
        rows = np.concatenate([x_code, added * gain])  # C = rows^T rows
        variances, directions = _axes(rows, MAX_RANK, rng)
        factor = (directions * np.sqrt(variances * len(rows))).T
        rest = np.einsum("ij,ij->j", rows, rows) - np.square(factor).sum(0)
        self.y_axes, self.gain = axes, gain
        self.factor, self.rest = factor.astype(np.float32), np.sqrt(rest.clip(0))

    def sample(self, y: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        mean = (y.ravel() - self.y_mean) / self.y_scale @ self.y_axes @ self.gain
        correlated = rng.standard_normal((draws, len(self.factor)), np.float32) @ self.factor
        code = mean + correlated + self.rest * rng.standard_normal(correlated.shape, np.float32)
        x: np.ndarray = self.x_mean + self.x_scale * code
        return x.reshape(draws, *self.problem.x.shape)


def _scale(values: np.ndarray) -> np.ndarray:
    sd: np.ndarray = values.std(0, float)
    return np.where(sd > 0, sd, 1.0)


def _axes(rows: np.ndarray, rank: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Without those that hold only rounding."""
    with global_seed(rng):
        variances, axes = principal_axes(rows, rank)
    keep = variances > 1e-10 * variances[0]
    return variances[keep], axes[:, keep]
