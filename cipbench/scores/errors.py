"""A case as the built-in scores work on it: on the device, less the truth, with the draws last."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cipbench.interfaces.score import Case

CACHED_VALUES = 2**18  # that a pass over the draws takes at a time on a CPU


class Errors:
    """Fields are (channel, rows, columns, draw) in float32, and vectors (size, draw) in float64.

    Attributes:
        truth: (channel, rows, columns) or (size,), in float64 and physical units.
        draws: The method's, less the truth and over `unit`.
        reference: The same of the reference's, or None.
        unit: A power of two that keeps squares within float32's range.
    """

    def __init__(self, case: Case) -> None:
        self.is_field, self._device = case.x.ndim > 1, case.device
        self._shape = (-1, *case.x.shape[-2:]) if self.is_field else (-1,)
        self.truth = self.tensor(case.x)
        self.unit = 2.0 ** int(np.frexp(max(np.abs(case.x).max(), np.abs(case.draws[0]).max()))[1])
        self.draws = self._less_truth(case.draws)
        self.reference = self._less_truth(case.reference.draws) if case.reference else None

    @classmethod
    def of(cls, case: Case) -> "Errors":
        """Made once, and kept on the case."""
        return vars(case).get("_errors") or vars(case).setdefault("_errors", cls(case))

    @cached_property
    def moments(self) -> tuple[Tensor, Tensor]:
        """The draws' mean less the truth, and their sd, each as `truth` is."""
        pieces = (
            torch.stack(torch.std_mean(e, 1)) for (e,) in in_pieces(self.draws.flatten(0, -2))
        )
        std, bias = torch.cat([*pieces], 1).double().view(2, *self.truth.shape) * self.unit
        return bias, std

    def tensor(self, values: np.ndarray) -> Tensor:
        """Something shaped like x, as `truth` is."""
        return torch.tensor(values, dtype=torch.float64, device=self._device).view(self._shape)

    def _less_truth(self, draws: np.ndarray) -> Tensor:
        dtype = torch.float32 if self.is_field else torch.float64
        rows = torch.as_tensor(np.require(draws, requirements=["C", "W"]), device=self._device)
        errors = rows.flatten(1).T.contiguous().to(dtype) - self.truth.to(dtype).view(-1, 1)
        return errors.div_(self.unit).view(*self.truth.shape, len(draws))


def in_pieces(*arrays: Tensor) -> "zip[tuple[Tensor, ...]]":
    """Matching runs of the rows of (value, draw) arrays, that stay in a CPU's cache."""
    rows = CACHED_VALUES // sum(array.shape[1] for array in arrays)
    size = max(rows, 1) if arrays[0].is_cpu else len(arrays[0])
    return zip(*(array.split(size) for array in arrays), strict=True)


def sort(values: Tensor) -> Tensor:
    """Along the last axis. On a CPU, NumPy's vectorised sort is many times as fast as torch's."""
    return torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else values.sort().values


def evenly(count: int, most: int) -> np.ndarray:
    """At most so many indices, far apart in case neighbouring draws come from one chain."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
