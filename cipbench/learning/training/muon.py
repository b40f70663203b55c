"""Muon (Jordan et al. 2024): momentum, orthogonalised. torch's own takes no convolutions."""

from collections.abc import Sequence
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

MOMENTUM = 0.95
RATE = 5.0  # times Adam's learning rate
MOST_PADDED = 2**24  # values


class Stack:
    """Matrices that lie one after another in a vector, and are orthogonalised together.

    Those of different shapes are padded with zeros, which changes no singular value.

    Attributes:
        span: Their place in the vector.
    """

    def __init__(self, shapes: Sequence[tuple[int, int]], start: int, device: torch.device) -> None:
        sizes = [rows * columns for rows, columns in shapes]
        self.span, self._shape = slice(start, start + sum(sizes)), (len(shapes), *shapes[0])
        self._padding: tuple[Tensor, Tensor] | None = None
        if len(set(shapes)) > 1:
            self._shape = _padded(shapes)
            source = torch.full(self._shape, sum(sizes))  # a zero is appended there
            places = zip(source, torch.arange(sum(sizes)).split(sizes), shapes, strict=True)
            for padded, values, shape in places:
                wide = values.view(shape).T if shape[0] > shape[1] else values.view(shape)
                padded[: len(wide), : wide.shape[1]] = wide
            back = torch.empty(sum(sizes) + 1, dtype=torch.long)
            back[source.flatten()] = torch.arange(source.numel())
            self._padding = source.flatten().int().to(device), back[:-1].int().to(device)

    def direction(self, gradient: Tensor, momentum: Tensor, dtype: torch.dtype) -> Tensor:
        """The step to subtract, at a rate of 1. All three are vectors as long as the span."""
        ahead = torch.lerp(gradient, momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM).to(dtype)
        if self._padding is None:
            return orthogonalise(ahead.view(self._shape)).flatten()
        source, back = self._padding
        padded = F.pad(ahead, (0, 1)).index_select(0, source).view(self._shape)
        return orthogonalise(padded).flatten().index_select(0, back)


def stacks(shapes: Sequence[tuple[int, int]], device: torch.device) -> list[Stack]:
    """A CPU pays for arithmetic, so it has one for each shape. A GPU pays for each call."""
    groups = [list(alike) for _, alike in groupby(shapes)]
    if shapes and device.type != "cpu" and torch.Size(_padded(shapes)).numel() <= MOST_PADDED:
        groups = [list(shapes)]
    found: list[Stack] = []
    for group in groups:
        found.append(Stack(group, found[-1].span.stop if found else 0, device))
    return found


def orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps on a stack, which bring every singular value near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT.contiguous()).mT
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, factor, x, beta=3.4445)
    return x


def _padded(shapes: Sequence[tuple[int, int]]) -> tuple[int, int, int]:
    return len(shapes), max(map(min, shapes)), max(map(max, shapes))
