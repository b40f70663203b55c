"""A network's weights as one vector, so that a step casts, sums and updates them all at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Self

import torch
from torch import Tensor, nn

ALIGNMENT = 32  # values; a GPU's fastest kernels need each matrix to start on such a boundary


@dataclass(frozen=True)
class Run:
    """Neighbouring weights that the network uses in one precision."""

    members: slice
    span: slice
    working: Tensor


class FlatWeights:
    """Inside `with`, the network's weights are views of `master`, or of a copy in low precision.

    Autocast would round each layer's weights in every call, and each gradient on the way back.
    Rounding the vector once gives the same numbers.

    Args:
        low: The precision for linear layers and convolutions, which may then run only under
            autocast. None leaves them as they are.
        first: Matrices and kernels to put at the start, those of one shape together.

    Attributes:
        master: (value,), in full precision, each weight in the order of its memory.
        matrices: The rows and columns of each of the `first`.
    """

    def __init__(
        self, network: nn.Module, low: torch.dtype | None, first: Sequence[Tensor] = ()
    ) -> None:
        layers = (m for m in network.modules() if isinstance(m, nn.Linear | nn.Conv2d))
        lowered = {weight for layer in layers for weight in layer.parameters()}
        leading = {weight for weight in first if weight.requires_grad}

        def dtype(weight: Tensor) -> torch.dtype:
            return low if low and weight in lowered else weight.dtype

        self.weights: list[Tensor] = sorted(
            (weight for weight in network.parameters() if weight.requires_grad),
            key=lambda w: (w not in leading, dtype(w).itemsize, w.numel() % ALIGNMENT > 0, w.shape),
        )
        self._own = [weight.data for weight in self.weights]
        self._orders = [weight.dim_order() for weight in self._own]
        self.master = torch.cat(self._flattened(self._own))
        self.matrices = [
            (rows := weight.shape[order[0]], weight.numel() // rows)
            for weight, order in zip(self.weights[: len(leading)], self._orders, strict=False)
        ]
        ends, start = [0, *accumulate(weight.numel() for weight in self.weights)], 0
        self.runs: list[Run] = []
        for kind, alike in groupby(self.weights, dtype):
            stop = start + len(list(alike))
            span = slice(ends[start], ends[stop])
            self.runs.append(Run(slice(start, stop), span, self.master[span].to(kind)))
            start = stop

    def __enter__(self) -> Self:
        for run in self.runs:
            views = _views(run.working, self._own[run.members])
            for weight, view in zip(self.weights[run.members], views, strict=True):
                weight.data = view
        return self

    def __exit__(self, *_: object) -> None:
        views = _views(self.master, self._own)
        for weight, own, view in zip(self.weights, self._own, views, strict=True):
            weight.data = own.copy_(view)

    def gradient(self, loss: Tensor) -> list[Tensor]:
        """A vector for each run. Nothing is stored on the weights, so threads can share them."""
        parts = self._flattened(torch.autograd.grad(loss, self.weights, materialize_grads=True))
        return [torch.cat(parts[run.members]) for run in self.runs]

    def overlaps(self, span: slice) -> list[tuple[int, slice, slice]]:
        """For each run that a span of `master` reaches: its number, and the common part as a slice
        of the run and of `master`."""
        ends = ((max(span.start, r.span.start), min(span.stop, r.span.stop), r) for r in self.runs)
        return [
            (number, slice(start - run.span.start, stop - run.span.start), slice(start, stop))
            for number, (start, stop, run) in enumerate(ends)
            if start < stop
        ]

    def refresh(self, span: slice | None = None) -> None:
        """Let the network see what has changed in `master`."""
        for number, inside, common in self.overlaps(span or slice(0, len(self.master))):
            if (working := self.runs[number].working).dtype != self.master.dtype:
                working[inside].copy_(self.master[common])

    def assign(self, values: Tensor) -> None:
        self.master.copy_(values)
        self.refresh()

    def _flattened(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(tensors, self._orders, strict=True)
        return [t if t.ndim == 1 else t.permute(order).reshape(-1) for t, order in pairs]


def _views(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = vector.split([tensor.numel() for tensor in like])
    return [
        part.as_strided(tensor.shape, torch.empty_like(tensor).stride())
        for part, tensor in zip(parts, like, strict=True)
    ]
