"""The 15 parameters of the phantom, and their likelihood."""

import numpy as np

from cipbench import GaussianNoise, Latents, Problem, Tempered
from cipbench_helmholtz.grid import WAVE

NOISE = GaussianNoise([[[0.040]], [[0.038]]])
UNIFORM = {  # mm, or radians
    "lamina width": (1.1, 2.7),
    "lamina thickness": (0.16, 0.44),
    "lamina radius": (3.0, 5.0),
    "sclera thickness": (0.45, 1.15),
    "sclera radius": (8.0, 16.0),
    "retina thickness": (0.2, 0.4),
    "nerve flare": (0.55, 0.95),
    "nerve radius": (13.0, 17.0),
    "pia thickness": (0.06, 0.10),
    "rotation": (-np.pi / 12, np.pi / 12),
}
NORMAL = {  # mean and sd in kPa, truncated to [SOFTEST, twice the mean]
    "nerve": (9.8, 3.34),
    "retina": (9.8, 3.34),
    "sclera": (125.0, 50.0),
    "pia": (125.0, 50.0),
    "lamina": (73.1, 46.9),
}
SOFTEST = 0.1
MEANS, SDS = np.array([*NORMAL.values()]).T
BATCH = 256  # solves held in memory at once


class NerveHead(Latents):
    low, high = np.array([*UNIFORM.values(), *((SOFTEST, 2 * mean) for mean in MEANS)]).T
    least_squares = True

    def sample_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        from scipy.special import ndtr, ndtri

        z = super().sample_prior(count, rng)
        shares = ((z - self.low) / (self.high - self.low))[:, len(UNIFORM) :]
        below, above = ndtr((SOFTEST - MEANS) / SDS), ndtr(MEANS / SDS)
        z[:, len(UNIFORM) :] = MEANS + SDS * ndtri(below + shares * (above - below))
        return z

    def log_prior(self, z: np.ndarray) -> np.ndarray:
        return super().log_prior(z) - (((z[:, len(UNIFORM) :] - MEANS) / SDS) ** 2).sum(1) / 2

    def residuals(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        from cipbench.pde.solver import solve

        misfit = solve(WAVE, self.fields(z))
        misfit -= y
        misfit /= NOISE.sd
        return misfit.reshape(len(z), -1)

    def log_likelihood(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        parts = (self.residuals(z[start : start + BATCH], y) for start in range(0, len(z), BATCH))
        return np.concatenate([np.vecdot(part, part) for part in parts]) / -2

    def to_x(self, z: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.fields(z)

    def fields(self, z: np.ndarray) -> np.ndarray:
        from cipbench_helmholtz.phantom import moduli

        return moduli(z)

    def scaled(self, scale: float, problem: Problem) -> Latents:
        return Tempered(self, scale)
