"""Training batches, encoded and on the device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Generator, Tensor

HELD_OUT_SHARE, HELD_OUT_MOST = 0.05, 512
MOST_CROPS = 4  # from one field, which share the cost of its fresh noise


@dataclass(frozen=True)
class Batches:
    """The training pairs: z (pair, *z), and the rows that each y is made from."""

    z: Tensor
    y: Tensor
    finish: Callable[[Tensor, Generator], Tensor]
    """From rows of `y` to what a model is given, with fresh noise where that is in use."""

    def draw(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """`count` random pairs: z (count, *z) and y (count, *y)."""
        rows = torch.randint(len(self.z), (count,), generator=generator, device=self.z.device)
        return self.z[rows], self.finish(self.y[rows], generator)

    def hold_out(self) -> tuple[Self, Self]:
        """The pairs to train on, and a few on which to watch for overfitting."""
        count = held_out_count(len(self.z))
        return self.part(slice(None, -count)), self.part(slice(-count, None))

    def part(self, rows: slice) -> Self:
        return replace(self, z=self.z[rows], y=self.y[rows])


@dataclass(frozen=True)
class Crops(Batches):
    """Random windows of y, and of z or what y leaves unexplained of it."""

    explained: Callable[[Tensor], Tensor] | None
    window: tuple[int, ...]

    def draw(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        (rows, columns), device = self.window, self.z.device
        each = min(self.z[0, 0].numel() // (rows * columns), MOST_CROPS)
        z, y = super().draw(-(-count // each), generator)
        fields = torch.arange(count, device=device) // each

        def starts(side: int, kept: int) -> Tensor:
            # Some start outside and are pushed in, or hardly any would reach the border.
            ends = -(kept // 6), side - kept + kept // 6 + 1
            drawn = torch.randint(*ends, (count,), generator=generator, device=device)
            return drawn.clamp_(0, side - kept)

        top, left = map(starts, z.shape[2:], self.window)
        z, y = (v.unfold(2, rows, 1).unfold(3, columns, 1)[fields, :, top, left] for v in (z, y))
        return (z - self.explained(y) if self.explained else z), y


class CaseGenerators(Generator):
    """One generator for each case of a batch, so that no case's noise depends on the others."""

    each: Sequence[Generator]

    @classmethod
    def of(cls, each: Sequence[Generator]) -> Generator:
        if len(each) == 1:
            return each[0]
        together = cls()
        together.each = each
        return together


def held_out_count(pairs: int) -> int:
    return min(max(int(HELD_OUT_SHARE * pairs), 2), HELD_OUT_MOST, pairs // 4)


def held_out_rows(count: int, pairs: int, device: torch.device) -> Tensor:
    """The numbers of that many of the pairs that no network trains on."""
    return pairs - 1 - evenly(count, held_out_count(pairs), device)


def evenly(count: int, among: int, device: torch.device) -> Tensor:
    """That many row numbers, which repeat if there are fewer rows."""
    return torch.arange(count, device=device) * among // count


def normal(shape: tuple[int, ...], generator: Generator) -> Tensor:
    """Standard normal values, on the generator's device."""
    if isinstance(generator, CaseGenerators):
        own = (shape[0] // len(generator.each), *shape[1:])
        return torch.cat([normal(own, one) for one in generator.each])
    return torch.randn(shape, generator=generator, device=generator.device)


def places(grid: tuple[int, ...], device: torch.device) -> Tensor:
    """(2, rows, columns): each pixel's row and column, which tell a crop where it lies."""
    axes = [torch.linspace(-2, 2, side, device=device) for side in grid]
    return torch.stack(torch.meshgrid(axes, indexing="ij"))


def per_draw(values: Tensor, count: int) -> Tensor:
    """(cases, ...) -> (count, ...), each case's repeated for its draws. One case broadcasts."""
    if len(values) in (1, count):
        return values
    repeated = values.movedim(1, -1).repeat_interleave(count // len(values), 0)
    return repeated.movedim(-1, 1)  # with channels last in memory, as the networks have them


def per_channel(values: Tensor, like: Tensor) -> Tensor:
    """(batch, channels), shaped to broadcast against `like`."""
    return values.view(*values.shape, *[1] * (like.ndim - values.ndim))
