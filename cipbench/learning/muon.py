"""Muon (Jordan et al. 2024): momentum, orthogonalised. torch's own takes no convolutions."""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
RATE = 5.0  # times Adam's learning rate


class Muon(torch.optim.Optimizer):
    """Kernels of one shape are stepped as a stack, since each is too small to be worth a call."""

    def __init__(self, kernels: Iterable[Tensor], dtype: torch.dtype, decay: float) -> None:
        super().__init__(kernels, {"lr": 0.0})
        self._dtype, self._decay = dtype, decay

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        [group] = self.param_groups
        kernels, rate = group["params"], RATE * group["lr"]
        for kernel in kernels:
            if not self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
        gradients = [kernel.grad for kernel in kernels]
        momenta = [self.state[kernel]["momentum"] for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MOMENTUM)
        torch._foreach_mul_(kernels, 1 - rate * self._decay)
        for shape in dict.fromkeys(kernel.shape for kernel in kernels):
            alike = [kernel for kernel in kernels if kernel.shape == shape]
            ahead = torch.stack([kernel.grad.movedim(1, -1) for kernel in alike])  # as in memory
            updates = orthogonalise(ahead.flatten(2).to(self._dtype)).float().reshape(ahead.shape)
            torch._foreach_sub_(alike, updates.movedim(-1, 2).unbind(), alpha=rate)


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
