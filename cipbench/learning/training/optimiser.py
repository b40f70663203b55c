"""AdamW, with Muon on the weights that a network declares for it, over one vector of weights."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from cipbench.learning.networks.network import Network
from cipbench.learning.training import muon
from cipbench.learning.training.recipe import Recipe
from cipbench.learning.training.team import Team
from cipbench.learning.training.weights import FlatWeights


class Optimiser:
    """It reads no tensor on the host, and its work falls into spans that threads can share.

    Args:
        dtype: Of Muon's matrix products.
        lowers: Whether the network's layers may be held in that precision too.

    Attributes:
        state: What a checkpoint must hold.
    """

    def __init__(
        self, network: nn.Module, recipe: Recipe, dtype: torch.dtype, lowers: bool
    ) -> None:
        parts = (part for part in network.modules() if recipe.muon and isinstance(part, Network))
        kernels = [weight for part in parts for weight in part.muon_weights()]
        self.weights = FlatWeights(network, dtype if lowers else None, kernels)
        self._recipe, self._dtype, master = recipe, dtype, self.weights.master
        self._stacks = muon.stacks(self.weights.matrices, master.device)
        self._adam = slice(self._stacks[-1].span.stop if self._stacks else 0, len(master))
        self._gradient, self._mean, self._square = (torch.zeros_like(master) for _ in range(3))
        self._count = master.new_zeros((), dtype=torch.float32)
        self.state = [master, self._mean, self._square, self._count]

    def step(
        self,
        shares: Sequence[Sequence[Tensor]],
        rate: Tensor,
        team: Team,
        then: Callable[[slice], object] | None = None,
    ) -> None:
        """Follow the sum of the team's gradients, and call `then` on each span that is done."""
        gradient, clip = self._gradient, self._recipe.clip
        team.map(partial(self._add_up, shares), team.spans(slice(0, len(gradient))))
        team.add_across_ranks(gradient)
        scale = (clip / (gradient.dot(gradient).sqrt() + 1e-6)).clamp_max(1) if clip else None
        self._count += 1

        def update(part: muon.Stack | slice) -> None:
            span = part if isinstance(part, slice) else part.span
            if scale is not None:
                gradient[span].mul_(scale)
            if isinstance(part, slice):
                self._adamw(span, rate)
            else:
                direction = part.direction(gradient[span], self._mean[span], self._dtype)
                weights = self.weights.master[span]
                step = torch.add(direction, weights, alpha=self._recipe.weight_decay)
                weights.addcmul_(step, rate, value=-muon.RATE)
            self.weights.refresh(span)
            if then:
                then(span)

        largest_first = sorted(self._stacks, key=lambda stack: stack.span.start - stack.span.stop)
        parts: list[muon.Stack | slice] = [*largest_first, *team.spans(self._adam)]
        team.map(update, parts)

    def _add_up(self, shares: Sequence[Sequence[Tensor]], span: slice) -> None:
        for run, inside, common in self.weights.overlaps(span):
            total = self._gradient[common].copy_(shares[0][run][inside])
            for share in shares[1:]:
                total += share[run][inside]

    def _adamw(self, span: slice, rate: Tensor) -> None:
        vectors = self.weights.master, self._gradient, self._mean, self._square
        weights, gradient, mean, square = ([vector[span]] for vector in vectors)
        torch._fused_adamw_(
            *(weights, gradient, mean, square, [], [self._count]),
            lr=rate,
            beta1=self._recipe.betas[0],
            beta2=self._recipe.betas[1],
            weight_decay=self._recipe.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
