"""A function near a point, and the Gaussian update that its Jacobian H gives."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

SPENT = 1e-7  # what is left of a direction's square, as a share, when the earlier ones span it
AGREEMENT = 1e-2  # of a tangent with the adjoint
PROBES = 16  # random directions, which tell how strongly each value responds
STEP = 1e-6  # of finite differences, as a share of the point's size


class Linearised:
    """Products with H and H' at fixed points, each of which costs one solve.

    Args:
        function: (batch, *x) -> (batch, ...), differentiable, and of each row alone.
        point: (batch, *x).

    Attributes:
        value: (batch, value), flattened.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], point: Tensor) -> None:
        self._function, self.point = function, point.detach()
        with torch.enable_grad(), torch.autocast(point.device.type, enabled=False):
            self._input = point.detach().requires_grad_()
            self._output = function(self._input).flatten(1)
        self.value = self._output.detach()
        self._pair: tuple[Tensor, Tensor] | None = None  # some H' w, as a function of that w
        self._by_differences, self._checked = False, False

    def adjoint(self, weights: Tensor) -> Tensor:
        """H' w: (batch, value) -> (batch, *x)."""
        if not (self._pair or self._by_differences):
            own = weights.detach().requires_grad_()
            try:
                [pulled] = torch.autograd.grad(self._output, self._input, own, create_graph=True)
                self._pair = pulled, own
                return pulled.detach()
            except (RuntimeError, TypeError):  # as from an adjoint that is written in NumPy
                self._by_differences = True
        return torch.autograd.grad(self._output, self._input, weights, retain_graph=True)[0]

    def tangent(self, step: Tensor) -> Tensor:
        """H v: (batch, *x) -> (batch, value).

        It is the gradient of (H' w) . v in w. Unlike `torch.func.jvp`, that does not solve for the
        value again. Where some adjoint has no gradient, finite differences stand in.
        """
        if not (self._pair or self._by_differences):
            self.adjoint(torch.ones_like(self.value))
        if self._pair and not self._by_differences:
            with suppress(RuntimeError):
                [pushed] = torch.autograd.grad(*self._pair, step, retain_graph=True)
                if self._checked or self._agree(self._pair[1] * pushed, self._pair[0] * step):
                    return pushed
            self._by_differences = True
        x, v = self.point.double(), step.double()
        length = STEP * (1 + _largest(x)) / _largest(v).clamp_min(1e-300)
        with torch.no_grad():
            ahead, behind = (self._function(x + side * length * v) for side in (1, -1))
        return ((ahead - behind).flatten(1) / (2 * length.flatten(1))).to(step.dtype)

    @torch.no_grad()
    def _agree(self, a: Tensor, b: Tensor) -> bool:
        """The terms of w . H v and of H' w . v. Their sums differ if torch has missed a path."""
        gap, size = torch.stack([(a.sum() - b.sum()).abs(), a.norm() + b.norm()]).tolist()
        self._checked = size > 0
        return not gap > AGREEMENT * size

    def row_squares(self, generator: torch.Generator) -> Tensor:
        """(value,): roughly the diagonal of H H', as a mean over the points."""
        steps = (
            torch.empty_like(self.point).normal_(generator=generator)
            for _ in range(0, PROBES, len(self.point))
        )
        return torch.cat([self.tangent(step) for step in steps]).square().mean(0)

    def update(
        self,
        covariance: Callable[[Tensor], Tensor],
        data: Tensor,
        iterations: int,
        scaling: Tensor | None = None,
        gmres: bool = False,
    ) -> Tensor:
        """d = C H' u with (I + H C H') u = b: the mean of d ~ N(0, C), given b = H d + white noise.

        Each iteration tries one more u, and takes the mix of all so far that minimises
        |b - H d|^2 + d' C^-1 d (Gratton and Tshimanga 2009). So a few never fit worse than none.

        Args:
            covariance: C, on (batch, *x).
            data: b (batch, value).
            iterations: Each costs an adjoint solve, a product with C and a tangent solve.
            scaling: (value,), near the inverse of the diagonal of I + H C H'. It speeds them up.
            gmres: Minimise the residual of that system instead. This suits a C that is not quite
                symmetric and positive, but at first it overshoots if most of b is noise.
        """
        batch, size = data.shape
        # For each u: what the residual is made orthogonal to, (I + H C H') u, and d.
        rows = data.new_empty(batch, iterations, 2 * size + self.point[0].numel())
        left, shares = data, []
        for done in range(iterations):
            u = left if scaling is None else left * scaling
            u = u / u.norm(dim=1, keepdim=True).clamp_min(1e-30)
            seen = self.tangent(move := covariance(self.adjoint(u)))
            row = torch.cat([seen + u if gmres else seen, seen + u, move.flatten(1)], 1)
            test, image = row[:, :size], row[:, size : 2 * size]
            before = _dot(test, image).abs()
            if done:
                row -= (image[:, None] @ rows[:, :done, :size].mT @ rows[:, :done])[:, 0]
            square = _dot(test, image)
            row *= torch.where(square > SPENT * before + 1e-24, square.rsqrt(), 0)
            rows[:, done] = row
            shares.append(_dot(test, left))
            left = left.addcmul(shares[-1], image, value=-1)
        return (torch.stack(shares, 2) @ rows[..., 2 * size :]).view(self.point.shape)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.vecdot(a, b)[:, None]


def _largest(values: Tensor) -> Tensor:
    return values.abs().amax(tuple(range(1, values.ndim)), keepdim=True)
