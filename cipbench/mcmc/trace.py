"""The states that chains visited, and whether they can be trusted (Vehtari et al. 2021)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft
from scipy.special import ndtri

MAX_RHAT = 1.01
MIN_EFFECTIVE = 400
BLOCK = 32  # parameters at a time, which stay in the cache


@dataclass(frozen=True)
class Trace:
    """ArviZ gives the same diagnostics, but loops over the parameters, and a field has many."""

    z: np.ndarray  # (sweep, chain, parameter)

    @property
    def rhat(self) -> float:
        """The largest rank-normalised split R-hat of any parameter."""
        return float(self.diagnostics[0].max())

    @property
    def effective(self) -> float:
        """The smallest bulk effective sample size of any parameter."""
        return float(self.diagnostics[1].min())

    @cached_property
    def diagnostics(self) -> np.ndarray:
        """(2, parameter): R-hat, the worse of the bulk's and the tails', and the effective size."""
        half, found = len(self.z) // 2, []
        for start in range(0, self.z.shape[2], BLOCK):
            some = self.z[..., start : start + BLOCK].T
            halves = np.concatenate([some[..., :half], some[..., -half:]], 1)
            bulk = _normal_scores(halves)
            tails = _normal_scores(np.abs(halves - np.median(halves, (1, 2), keepdims=True)))
            with np.errstate(all="ignore"):  # chains that never moved give NaN, which fails
                found.append([np.maximum(_rhat(bulk), _rhat(tails)), _effective(bulk)])
        return np.concatenate(found, 1)

    def converged(self, effective: float = MIN_EFFECTIVE) -> bool:
        return self.rhat < MAX_RHAT and self.effective >= max(effective, MIN_EFFECTIVE)

    def thinned(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """States as far apart as they can be within each chain, in random order."""
        states = self.z.swapaxes(0, 1).reshape(-1, self.z.shape[2])
        return rng.permutation(states[((np.arange(count) + 0.5) * len(states) / count).astype(int)])


def _normal_scores(chains: np.ndarray) -> np.ndarray:
    """(parameter, chain, draw) as normal quantiles of their ranks. Equal values share a rank."""
    values = chains.reshape(len(chains), -1)
    count, order = values.shape[1], values.argsort(1)
    rises = np.diff(np.take_along_axis(values, order, 1), prepend=-np.inf) > 0
    firsts = np.flatnonzero(rises)
    lengths = np.diff(firsts, append=rises.size)
    quantiles = ndtri((np.arange(2 * count) / 2 + 5 / 8) / (count + 1 / 4))  # by twice the place
    ordered = quantiles[2 * (firsts % count) + lengths - 1].repeat(lengths).reshape(values.shape)
    np.put_along_axis(scores := np.empty(values.shape), order, ordered, 1)
    return scores.reshape(chains.shape)


def _rhat(chains: np.ndarray) -> np.ndarray:
    within, between = chains.var(2, ddof=1).mean(1), chains.mean(2).var(1, ddof=1)
    return np.sqrt(1 - 1 / chains.shape[2] + between / within)


def _effective(chains: np.ndarray) -> np.ndarray:
    """Autocorrelations are summed in pairs, while the sums stay positive and fall (Geyer 1992)."""
    length, size, means = chains.shape[2], chains[0].size, chains.mean(2, keepdims=True)
    padded = fft.next_fast_len(2 * length, real=True)
    waves = fft.rfft(chains - means, padded)
    covariance = fft.irfft((waves.real**2 + waves.imag**2).mean(1), padded)[:, :length] / length
    variance = covariance[:, :1]
    rho = 1 - (variance * length / (length - 1) - covariance) / (variance + means.var(1, ddof=1))
    rho[:, 0], ends = 1, 2 * max((length - 1) // 2, 1)
    pairs = rho[:, 0:ends:2] + rho[:, 1:ends:2]
    kept = np.minimum.accumulate(pairs[:, :-1], 1).clip(0)
    last = np.take_along_axis(rho, 2 * (kept > 0).sum(1, keepdims=True), 1)[:, 0].clip(0)
    return size / np.maximum(2 * kept.sum(1) - 1 + last, 1 / np.log10(size))
