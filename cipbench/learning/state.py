"""Everything that changes during training, and so goes into a checkpoint."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from cipbench.learning.muon import Muon
from cipbench.learning.networks.network import Network

if TYPE_CHECKING:
    from cipbench.learning.training import Recipe
    from cipbench.support.files import Arrays

OVERFITTED = 1.005  # a held-out loss this far above its lowest is more than noise


class TrainingState:
    def __init__(self, networks: Sequence[nn.Module], recipe: Recipe, dtype: torch.dtype) -> None:
        self.optimizers = [_optimizers(network, recipe, dtype) for network in networks]
        self._all = [weight.detach() for network in networks for weight in network.parameters()]
        self._weights = [weight.detach() for weight in networks[-1].parameters()]
        self._average = [weight.clone() for weight in self._weights]
        self._kept: list[Tensor] = []
        self._decay, self._lowest = recipe.average, math.inf
        self.step = self.flops_per_step = 0
        self.losses = self._weights[0].new_zeros(())
        """The sum of all losses so far: one NaN stays in it."""

    def advance(self) -> None:
        self.step += 1
        # Early on the average is short, or a brief run would keep its random initial weights.
        rate = max(1 - self._decay, 8 / (self.step + 7))
        torch._foreach_lerp_(self._average, self._weights, rate)

    def judge(self, held_out_loss: Callable[[], Tensor]) -> None:
        """Keep the averaged weights as they are now, unless they have begun to overfit."""
        current = [weight.clone() for weight in self._weights]
        torch._foreach_copy_(self._weights, self._average)
        with torch.no_grad():
            loss = float(held_out_loss())
        torch._foreach_copy_(self._weights, current)
        self._lowest = min(self._lowest, loss)
        if loss <= self._lowest * OVERFITTED:
            self._kept = [weight.clone() for weight in self._average]

    def finish(self) -> None:
        torch._foreach_copy_(self._weights, self._kept or self._average)

    def arrays(self) -> Arrays:
        tensors = {
            f"weights.{i}": t for i, t in enumerate([*self._all, *self._average, *self._kept])
        }
        for number, optimizer in enumerate(chain(*self.optimizers)):
            for index, moments in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer.{number}.{index}.{name}": t for name, t in moments.items()}
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()} | {
            "counters": np.array([self.step, self.flops_per_step, bool(self._kept)]),
            "lowest": np.array(self._lowest),
        }

    def restore(self, arrays: Arrays) -> None:
        self.step, self.flops_per_step, has_kept = arrays["counters"].tolist()
        self._lowest = float(arrays["lowest"])
        self._kept = [weight.clone() for weight in self._average] if has_kept else []
        for index, tensor in enumerate([*self._all, *self._average, *self._kept]):
            tensor.copy_(torch.from_numpy(arrays[f"weights.{index}"]))
        for number, optimizer in enumerate(chain(*self.optimizers)):
            for index, weight in enumerate(optimizer.param_groups[0]["params"]):
                prefix = f"optimizer.{number}.{index}."
                for name in (name for name in arrays if name.startswith(prefix)):
                    stored = torch.tensor(arrays[name], device=weight.device)
                    # A fused step needs its moments in the memory layout of their weight.
                    moment = torch.empty_like(weight).copy_(stored) if stored.ndim else stored
                    optimizer.state[weight][name.removeprefix(prefix)] = moment


def _optimizers(
    network: nn.Module, recipe: Recipe, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    """AdamW, with Muon on the weights that the networks declare for it, if the recipe allows."""
    parts = (part for part in network.modules() if recipe.muon and isinstance(part, Network))
    kernels = dict.fromkeys(weight for part in parts for weight in part.muon_weights())
    rest = [weight for weight in network.parameters() if weight not in kernels]
    adam = torch.optim.AdamW(rest, betas=recipe.betas, weight_decay=recipe.weight_decay, fused=True)
    return [adam, Muon(kernels, dtype, recipe.weight_decay)] if kernels else [adam]
