"""Muon (Jordan et al. 2024): momentum, orthogonalised. torch's own takes no convolutions."""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
RATE = 5.0  # times Adam's learning rate


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: Iterable[Tensor], dtype: torch.dtype, decay: float) -> None:
        super().__init__(kernels, {"lr": 0.0})
        self._dtype, self._decay = dtype, decay

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        [group] = self.param_groups
        for kernel in group["params"]:
            if not self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            momentum = self.state[kernel]["momentum"].lerp_(kernel.grad, 1 - MOMENTUM)
            ahead = kernel.grad.lerp(momentum, MOMENTUM).movedim(1, -1)  # the order in memory
            update = orthogonalise(ahead.flatten(1).to(self._dtype)).reshape(ahead.shape)
            kernel.mul_(1 - RATE * group["lr"] * self._decay)
            kernel.sub_(update.movedim(-1, 1), alpha=RATE * group["lr"])


def orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
