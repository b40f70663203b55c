"""Projection and its exact adjoint, for batches on any device.

A square has eight symmetries, so an eighth of the rays, applied to eight turned copies of an
image, give the whole sinogram. That keeps the matrix for 512 views of 512 pixels at 300 MB.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cipbench.support.operators import Linear
from cipbench_ct.strips import strip_matrix

CHUNK_PIXELS = {"cpu": 2**18, "cuda": 2**24}  # on a CPU the copies should stay in the cache


class Projector:
    """Line integrals in units of one pixel's width. Both maps are differentiable."""

    def __init__(self, size: int, views: int) -> None:
        self.size, self.views = size, views
        # Swapping the axes turns a view into another view only if their number is even.
        swaps = (False,) if views % 2 else (False, True)
        self._turns = list(product(swaps, (False, True), (False, True)))
        stored, bins = views // (2 * len(swaps)) + 1, (size + 1) // 2
        self._matrix = strip_matrix(size, np.arange(stored) * np.pi / views, bins)
        self._sources = self._source_of_each_ray(stored, bins)
        self._placed: dict[Any, tuple[Tensor, ...]] = {}

    def project(self, images: Tensor) -> Tensor:
        """(batch, size, size) -> (batch, views, size)."""
        return Linear.apply(images, *self._maps())

    def backproject(self, sinograms: Tensor) -> Tensor:
        return Linear.apply(sinograms, *self._maps()[::-1])

    def _maps(self) -> list[Callable[[Tensor], Tensor]]:
        return [partial(_in_chunks, one) for one in (self._project, self._backproject)]

    def _project(self, images: Tensor) -> Tensor:
        grid = images.permute(1, 2, 0).contiguous()
        copies = torch.stack([_flip(_swap(grid, swap), *flips) for swap, *flips in self._turns], 2)
        *matrix, sources = self._on(images, transposed=False)
        rays = _multiply(matrix, copies.view(self.size**2, -1)).view(-1, len(images))
        return rays.index_select(0, sources).T.reshape(-1, self.views, self.size)

    def _backproject(self, sinograms: Tensor) -> Tensor:
        *matrix, sources = self._on(sinograms, transposed=True)
        count, stored = len(sinograms), self._matrix.shape[0]
        rays = sinograms.new_zeros(stored * len(self._turns), count)
        rays.index_copy_(0, sources, sinograms.flatten(1).T)
        copies = _multiply(matrix, rays.view(stored, -1)).view(self.size, self.size, -1, count)
        grid = sinograms.new_zeros(self.size, self.size, count)
        for copy, (swap, *flips) in zip(copies.unbind(2), self._turns, strict=True):
            grid += _swap(_flip(copy, *flips), swap)
        return grid.permute(2, 0, 1)

    def _source_of_each_ray(self, stored: int, bins: int) -> np.ndarray:
        """For each ray of the sinogram, a stored ray and a turn that give it, as one index."""
        sources = np.full((self.views, self.size), -1)
        view, place = np.indices((stored, bins))
        for number, (swap, upside_down, mirrored) in enumerate(self._turns):
            # The direction of the detector, in steps of pi / views, as the unturned image has it.
            angle = -view if upside_down else view
            angle = self.views - angle if mirrored else angle
            angle = 3 * self.views // 2 - angle if swap else angle
            reverse, seen = np.divmod(angle % (2 * self.views), self.views)
            index = (view * bins + place) * len(self._turns) + number
            sources[seen, np.where(reverse, self.size - 1 - place, place)] = index
        return sources.ravel()

    def _on(self, like: Tensor, transposed: bool) -> tuple[Tensor, ...]:
        key = (like.device, like.dtype, transposed)
        if key not in self._placed:
            matrix = self._matrix.T.tocsr() if transposed else self._matrix
            parts = map(torch.from_numpy, (matrix.indices, matrix.indptr, self._sources))
            weights = torch.from_numpy(matrix.data).to(like)
            self._placed[key] = weights, *(part.to(like.device) for part in parts)
        return self._placed[key]


@lru_cache(maxsize=2)
def projector(size: int, views: int) -> Projector:
    return Projector(size, views)


def _multiply(matrix: list[Tensor], columns: Tensor) -> Tensor:
    """A CSR matrix times columns. As a weighted bag of rows it is twice as fast as `sparse.mm`."""
    weights, indices, starts = matrix
    return F.embedding_bag(
        indices, columns, starts, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


def _swap(grid: Tensor, swap: bool) -> Tensor:
    return grid.transpose(0, 1) if swap else grid


def _flip(grid: Tensor, *flips: bool) -> Tensor:
    return grid.flip([axis for axis, flip in enumerate(flips) if flip]) if any(flips) else grid


def _in_chunks(operator: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    count = max(CHUNK_PIXELS[values.device.type] // values.shape[-1] ** 2, 4)
    return torch.cat([operator(chunk) for chunk in values.split(count)]).contiguous()
