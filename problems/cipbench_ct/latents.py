"""The anatomy's parameters, as the MCMC engine sees them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from cipbench import Latents, Problem
from cipbench_ct.anatomy import HIGH, LOW

if TYPE_CHECKING:
    from cipbench_ct.marginal import Marginal
    from cipbench_ct.scanner import Scanner

MOST_RAYS = 8192  # the covariance of the rays is a dense matrix
BLURS = (11.0, 5.5)  # mm
BATCH = 256


class Abdomen(Latents):
    low, high = LOW, HIGH
    least_squares = True

    def __init__(self, scanner: Callable[[], Scanner], gain: float = 1.0) -> None:
        self._scanner, self._gain = scanner, gain

    def log_likelihood(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _in_batches(self._marginal(y).log_likelihood, z)

    def residuals(self, z: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _in_batches(self._marginal(y).residuals, z)

    def blurred_residuals(self, y: np.ndarray) -> Sequence[Callable[[np.ndarray], np.ndarray]]:
        """Against the FBP, where an organ that starts beside its place is still drawn to it."""
        from cipbench_ct.geometry import centres
        from cipbench_ct.painting import paint

        scanner, fbp = self._scanner(), self._marginal(y).fbp.numpy()
        places = centres(scanner.size, scanner.pixel)

        def residuals(blur: float, z: np.ndarray) -> np.ndarray:
            samples = np.arange(places[0], places[-1], 1.5 * blur)[:, None]
            kernel = np.exp(-(((samples - places) / blur) ** 2) / 2)
            kernel /= kernel.sum(1, keepdims=True)
            misfit = paint(z, scanner.size, scanner.pixel) - fbp
            return (kernel @ misfit @ kernel.T).reshape(len(z), -1)

        return [partial(residuals, blur) for blur in BLURS]

    def to_x(self, z: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _in_batches(partial(self._marginal(y).draw, rng=rng), z)

    def scaled(self, scale: float, problem: Problem) -> Latents:
        return Abdomen(self._scanner, self._gain * scale**2)

    def _marginal(self, y: np.ndarray) -> Marginal:
        scanner = replace(self._scanner(), dose=self._scanner().dose / self._gain)
        return _marginal(scanner, np.asarray(y / self._gain, np.float32).tobytes())


@lru_cache(maxsize=1)
def _marginal(scanner: Scanner, counts: bytes) -> Marginal:
    from cipbench_ct.marginal import Marginal

    return Marginal(scanner, np.frombuffer(counts, np.float32).reshape(-1, scanner.size))


def _in_batches(work: Callable[[np.ndarray], np.ndarray], z: np.ndarray) -> np.ndarray:
    return np.concatenate([work(z[i : i + BATCH].astype(float)) for i in range(0, len(z), BATCH)])
