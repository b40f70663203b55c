"""Training batches, as codes on the device."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Generator, Tensor

HELD_OUT_SHARE, HELD_OUT_MOST = 0.05, 512
MOST_CROPS = 4  # from one field, which share the cost of its fresh noise


@dataclass(frozen=True)
class Batches:
    x: Tensor
    y: Tensor
    finish: Callable[[Tensor, Generator], Tensor]
    """From rows of `y` to codes, with fresh noise where that is in use."""

    def draw(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(self.x), (count,), generator=generator, device=self.x.device)
        return self.x[rows], self.finish(self.y[rows], generator)

    def hold_out(self) -> tuple[Self, Self]:
        """The pairs to train on, and a few on which to watch for overfitting."""
        count = min(max(int(HELD_OUT_SHARE * len(self.x)), 2), HELD_OUT_MOST, len(self.x) // 4)
        return self.part(slice(None, -count)), self.part(slice(-count, None))

    def part(self, rows: slice) -> Self:
        return replace(self, x=self.x[rows], y=self.y[rows])


@dataclass(frozen=True)
class Crops(Batches):
    """Random windows of y, and of what its `guided` part leaves of x."""

    guided: Callable[[Tensor], Tensor]
    window: tuple[int, ...]

    def draw(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        (rows, columns), device = self.window, self.x.device
        each = min(self.x[0, 0].numel() // (rows * columns), MOST_CROPS)
        x, y = super().draw(-(-count // each), generator)
        fields = torch.arange(count, device=device) // each
        top, left = (
            torch.randint(side - kept + 1, (count,), generator=generator, device=device)
            for side, kept in zip(x.shape[2:], self.window, strict=True)
        )
        x, y = (v.unfold(2, rows, 1).unfold(3, columns, 1)[fields, :, top, left] for v in (x, y))
        return x - self.guided(y), y


def normal(shape: tuple[int, ...], generator: Generator) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)
