"""The likelihood of an anatomy, with the texture and the lesion integrated out.

Line integrals given their counts are close to Gaussian. With A the projector, K the texture's
covariance and N the noise's, the misfit of anatomy plus lesion has covariance A K A' + N = L L'.
Whitened by L, each lesion of the table is a template, and its contrast integrates in closed form.
"""

from functools import lru_cache

import numpy as np
import torch
from scipy import linalg, ndimage, sparse
from scipy.special import digamma, polygamma
from torch import Tensor

from cipbench_ct import lesion
from cipbench_ct.geometry import AIR
from cipbench_ct.painting import paint
from cipbench_ct.phantom import Phantom
from cipbench_ct.scanner import Scanner

BLOCK = 256  # images held at once


class Marginal:
    """For one measurement. Line integrals are in units of one HU through one pixel."""

    def __init__(self, scanner: Scanner, counts: np.ndarray) -> None:
        self._scanner, self._phantom = scanner, Phantom(scanner.size, scanner.pixel)
        counts = np.maximum(counts, 1).astype(float)
        integrals = (np.log(scanner.photons) - digamma(counts)) / scanner.attenuation
        self._noise_sd = _single(polygamma(1, counts).ravel() ** 0.5 / scanner.attenuation)
        # Images are taken as differences from the FBP, which float32 holds well enough.
        self.fbp = scanner.fbp(torch.from_numpy(counts)[None]).float()
        explained = scanner.projector.project(self.fbp.double() - AIR)
        self._unexplained = (torch.from_numpy(integrals) - explained).flatten().float()

        # In place, and by SciPy, whose BLAS is several times as fast as torch's on AMD processors.
        covariance = _texture_covariance(scanner).numpy().copy()
        covariance[np.diag_indices_from(covariance)] += self._noise_sd.square().numpy()
        self._factor, _ = linalg.cho_factor(
            covariance.T, True, overwrite_a=True, check_finite=False
        )
        self._table = _lesion_table(scanner)
        self._pixels = np.empty(0, int)
        self._templates = torch.empty(0, len(self._noise_sd))  # (pixel, ray)
        self._covered = np.zeros(self._table.shape[0], bool)

    def log_likelihood(self, z: np.ndarray) -> np.ndarray:
        white = self._whiten(self._misfit(self._anatomy(z)))
        gain, _, _, _ = self._lesions(z, white)
        return gain - white.double().square().sum(1).numpy() / 2

    def residuals(self, z: np.ndarray) -> np.ndarray:
        """With the lesion at its posterior mean."""
        white = self._whiten(self._misfit(self._anatomy(z)))
        _, table, shares, contrasts = self._lesions(z, white)
        return (white - _single(shares * contrasts @ self._discs[table]) @ self._templates).numpy()

    def draw(self, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Whole images: a lesion given each anatomy, then a texture given both."""
        images = self._anatomy(z)
        _, table, shares, contrasts = self._lesions(z, self._whiten(self._misfit(images)))
        chosen = (shares.cumsum(1) < rng.random((len(z), 1))).sum(1)
        for case in np.flatnonzero(chosen < len(table)):  # the others have no lesion
            entry = table[chosen[case]]
            sd = (self._energies[entry] + lesion.CONTRAST_SD**-2) ** -0.5
            added = rng.normal(contrasts[case, chosen[case]], sd) * self._discs[[entry]].toarray()
            images[case].view(-1)[self._pixels] += _single(added[0])
        # A draw of the prior, moved by the posterior mean for what it leaves of the noisy data.
        smoothing = _single(self._phantom.smoothing)
        images += smoothing @ _single(rng.standard_normal(images.shape)) @ smoothing
        noise = self._noise_sd * _single(rng.standard_normal((len(z), len(self._noise_sd))))
        white = self._whiten(self._misfit(images) + noise)
        rays = self._whiten(white, "T")
        return (images + _spread(self._scanner, rays)).numpy()

    def _lesions(self, z: np.ndarray, white: Tensor) -> tuple[np.ndarray, ...]:
        """What allowing a lesion adds to the log likelihood; the entries of the table that the
        anatomies allow; and each one's posterior share and mean contrast, (batch, entry)."""
        prior = lesion.place_shares(z).repeat(len(lesion.RADII), 1) / len(lesion.RADII)
        table = np.flatnonzero(prior.any(0))
        self._cover(table)
        matches = (self._discs[table] @ (self._templates @ white.T).numpy()).T
        variance = lesion.CONTRAST_SD**2
        precisions = self._energies[table] + 1 / variance
        contrasts = (matches + lesion.CONTRAST / variance) / precisions
        logs = contrasts**2 * precisions - lesion.CONTRAST**2 / variance
        logs = np.where(prior[:, table] > 0, logs - np.log(precisions * variance), -np.inf) / 2
        largest = logs.max(1, keepdims=True).clip(0)
        weights = (1 - lesion.ABSENT) * prior[:, table] * np.exp(logs - largest)
        total = weights.sum(1, keepdims=True) + lesion.ABSENT * np.exp(-largest)
        return (largest + np.log(total))[:, 0], table, weights / total, contrasts

    def _cover(self, entries: np.ndarray) -> None:
        """Whiten the pixels of these lesions, and a margin. A posterior reaches few lesions."""
        if self._covered[entries].all():
            return
        size, touched = self._scanner.size, np.zeros(self._table.shape[1], bool)
        touched[self._table[entries].indices] = True
        touched = ndimage.binary_dilation(touched.reshape(size, size)).ravel()
        new = np.setdiff1d(np.flatnonzero(touched), self._pixels)
        points = torch.zeros(len(new), size**2)
        points[np.arange(len(new)), new] = 1
        rays = self._scanner.projector.project(points.view(-1, size, size)).flatten(1)
        self._pixels, self._templates = (
            np.r_[self._pixels, new],
            torch.cat([self._templates, self._whiten(rays)]),
        )
        self._discs = self._table[:, self._pixels]
        self._covered = np.diff(self._discs.indptr) == np.diff(self._table.indptr)
        overlaps = (self._templates @ self._templates.T).numpy()
        self._energies = (self._discs * (self._discs @ overlaps)).sum(1).astype(float)

    def _anatomy(self, z: np.ndarray) -> Tensor:
        return torch.from_numpy(paint(z, self._phantom.size, self._phantom.pixel, np.float32))

    def _misfit(self, images: Tensor) -> Tensor:
        return self._unexplained - self._scanner.projector.project(images - self.fbp).flatten(1)

    def _whiten(self, rays: Tensor, transposed: str = "N") -> Tensor:
        """L^-1, or its transpose, on each row."""
        solved = linalg.solve_triangular(
            self._factor, rays.numpy().T, transposed, True, check_finite=False
        )
        return torch.from_numpy(solved.T)


def _single(array: np.ndarray) -> Tensor:
    return torch.as_tensor(array, dtype=torch.float32)


def _spread(scanner: Scanner, rays: Tensor) -> Tensor:
    """K A' rays, as images."""
    smoothing = Phantom(scanner.size, scanner.pixel).smoothing
    twice = _single(smoothing @ smoothing)
    return twice @ scanner.projector.backproject(rays.reshape(len(rays), -1, scanner.size)) @ twice


@lru_cache(maxsize=1)
def _texture_covariance(scanner: Scanner) -> Tensor:
    covariance = torch.eye(scanner.views * scanner.size)
    for rows in covariance.split(BLOCK):
        rows.copy_(scanner.projector.project(_spread(scanner, rows)).flatten(1))
    return covariance


@lru_cache(maxsize=1)
def _lesion_table(scanner: Scanner) -> sparse.csr_array:
    """Every lesion (entry, pixel)."""
    size, pixel = scanner.size, scanner.pixel
    blocks = (
        np.array([lesion.disc(size, pixel, right, down, r).ravel() for r in lesion.RADII], "f4")
        for right, down in lesion.PLACES
    )
    return sparse.vstack([sparse.csr_array(block) for block in blocks])
