"""Physics that torch cannot see into, with its derivatives in both reverse and forward mode."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]


class Linear(torch.autograd.Function):
    """`apply(values, operator, adjoint)`: its own tangent, with its adjoint for a gradient.
    Further tensors are those that the operator depends on."""

    @staticmethod
    def forward(values: Tensor, operator: Map, adjoint: Map, *fixed: Tensor) -> Tensor:
        return operator(values)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, context.operator, context.adjoint, *context.fixed = inputs

    @staticmethod
    def backward(context: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        pulled = Linear.apply(weights, context.adjoint, context.operator, *context.fixed)
        return pulled, None, None, *(None for _ in context.fixed)

    @staticmethod
    def jvp(context: Any, step: Tensor, *_: Any) -> Tensor:
        return Linear.apply(step, context.operator, context.adjoint, *context.fixed)


class System(Protocol):
    """One call of a solver, which keeps what its derivatives need."""

    def solve(self, values: Tensor) -> Tensor: ...

    def tangent(self, step: Tensor) -> Tensor: ...

    def adjoint(self, weights: Tensor) -> Tensor: ...


class Solved(torch.autograd.Function):
    """`apply(values, system)`, with first derivatives."""

    @staticmethod
    def forward(values: Tensor, system: System) -> Tensor:
        return system.solve(values)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, System], output: Tensor) -> None:
        values, context.system = inputs
        context.save_for_backward(values)
        context.save_for_forward(values)

    @staticmethod
    def backward(context: Any, weights: Tensor) -> tuple[Tensor, None]:
        system, fixed = context.system, _FirstOrder.apply(*context.saved_tensors)
        return Linear.apply(weights, system.adjoint, system.tangent, fixed), None

    @staticmethod
    def jvp(context: Any, step: Tensor, _: None) -> Tensor:
        system, fixed = context.system, _FirstOrder.apply(*context.saved_tensors)
        return Linear.apply(step, system.tangent, system.adjoint, fixed)


class _FirstOrder(torch.autograd.Function):
    """Fails where a second derivative would otherwise come out as zero."""

    @staticmethod
    def forward(values: Tensor) -> Tensor:
        return values.new_empty(0)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        pass

    @staticmethod
    def backward(context: Any, _: Tensor) -> Tensor:
        raise RuntimeError("This solver has first derivatives only.")

    @staticmethod
    def jvp(context: Any, _: Tensor) -> Tensor:
        return _FirstOrder.backward(context, _)
