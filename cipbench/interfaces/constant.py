"""A fixed array, for physics that runs on any device."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import torch
    from numpy.typing import ArrayLike


class Constant:
    """Copied to each device once. A copy in every step would make the host wait for a GPU."""

    def __init__(self, values: ArrayLike) -> None:
        self._values = np.asarray(values)
        self._placed: dict[tuple[torch.device, torch.dtype], torch.Tensor] = {}

    def __getstate__(self) -> dict[str, object]:
        return {"_values": self._values, "_placed": {}}

    def like(self, tensor: torch.Tensor) -> torch.Tensor:
        import torch

        key = tensor.device, tensor.dtype
        if key not in self._placed:
            with torch.inference_mode(False):  # or no later gradient could pass through it
                self._placed[key] = torch.tensor(self._values).to(*key)
        return self._placed[key]
