"""A function and its gradient, both taken outside autocast."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class FullPrecision(torch.autograd.Function):
    """Turning autocast off around a function is not enough: its gradient is taken later, under
    whatever holds then."""

    @staticmethod
    def forward(ctx: Any, function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        inner = values.detach().requires_grad_(ctx.needs_input_grad[1])
        with torch.autocast(values.device.type, enabled=False), torch.enable_grad():
            ctx.graph = function(inner), inner
        return ctx.graph[0].detach()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        result, inner = ctx.graph
        with torch.autocast(gradient.device.type, enabled=False):
            return None, torch.autograd.grad(result, inner, gradient, retain_graph=True)[0]
