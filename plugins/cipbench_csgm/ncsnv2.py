"""NCSNv2 (Song and Ermon 2020): a dilated residual encoder under RefineNet blocks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cipbench.learning import per_channel
from cipbench.learning.networks.blocks import instance_moments

# Each stage: its width over the first, whether it halves the grid, and its dilation.
STAGES = {
    "small": [(1, False, 1), (2, True, 1), (2, False, 2), (2, False, 4)],
    "large": [(1, False, 1), (2, True, 1), (2, True, 1), (4, False, 2), (4, False, 4)],
}


def conv(inputs: int, outputs: int, dilation: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation, bias=bias)


class InstanceNormPlus(nn.Module):
    """gamma (IN(h) + a m) + beta, with m the channel means standardised across channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.a, self.gamma = (nn.Parameter(1 + 0.02 * torch.randn(width)) for _ in range(2))
        self.beta = nn.Parameter(torch.zeros(width))

    def forward(self, h: Tensor) -> Tensor:
        means, centred, inverse_sd = instance_moments(h)
        m = F.layer_norm(means.flatten(1), self.a.shape)
        scale, shift = self.gamma * inverse_sd.flatten(1), self.gamma * self.a * m + self.beta
        return torch.addcmul(per_channel(shift, h).to(h), centred, per_channel(scale, h).to(h))


class Residual(nn.Module):
    """A pre-activation block. The first of each later stage changes the width and may pool."""

    def __init__(self, inputs: int, outputs: int, dilation: int, opens: bool, pools: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(InstanceNormPlus(inputs), nn.ELU(), conv(inputs, inputs, dilation)),
            *(InstanceNormPlus(inputs), nn.ELU(), conv(inputs, outputs, dilation)),
        )
        self.shortcut: nn.Module = nn.Identity()
        if opens:
            self.shortcut = (
                nn.Conv2d(inputs, outputs, 1) if pools else conv(inputs, outputs, dilation)
            )
        self.pools = pools

    def forward(self, h: Tensor) -> Tensor:
        h = self.shortcut(h) + self.body(h)
        return F.avg_pool2d(h, 2, ceil_mode=True) if self.pools else h


class Unit(nn.Sequential):
    """A residual unit of RefineNet."""

    def __init__(self, width: int) -> None:
        super().__init__(
            nn.ELU(), conv(width, width, bias=False), nn.ELU(), conv(width, width, bias=False)
        )

    def forward(self, h: Tensor) -> Tensor:
        return h + super().forward(h)


class Refine(nn.Module):
    """Adapts each input, fuses them on the first one's grid, and adds chained pooling."""

    def __init__(self, inputs: list[int], width: int, last: bool) -> None:
        super().__init__()
        self.adapt = nn.ModuleList(nn.Sequential(Unit(w), Unit(w)) for w in inputs)
        self.fuse = nn.ModuleList(
            conv(w, width) if len(inputs) > 1 else nn.Identity() for w in inputs
        )
        self.chain = nn.ModuleList(conv(width, width, bias=False) for _ in range(2))
        self.finish = nn.Sequential(*(Unit(width) for _ in range(3 if last else 1)))

    def forward(self, *inputs: Tensor) -> Tensor:
        layers = zip(self.adapt, self.fuse, inputs, strict=True)
        h, *coarser = (fuse(adapt(one)) for adapt, fuse, one in layers)
        for other in coarser:
            if other.shape != h.shape:
                other = F.interpolate(other, h.shape[2:], mode="bilinear", align_corners=True)
            h = h + other
        h = path = F.elu(h)
        for layer in self.chain:
            # A 5x5 maximum, as two passes of five.
            path = layer(F.max_pool2d(F.max_pool2d(path, (5, 1), 1, (2, 0)), (1, 5), 1, (0, 2)))
            h = h + path
        return self.finish(h)


class NCSNv2(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int, size: str) -> None:
        super().__init__()
        widths = [width * factor for factor, _, _ in STAGES[size]]
        self.stem = conv(inputs, width)
        self.stages = nn.ModuleList(
            nn.Sequential(
                Residual(widths[max(i - 1, 0)], widths[i], dilation, opens=i > 0, pools=pools),
                Residual(widths[i], widths[i], dilation, opens=False, pools=False),
            )
            for i, (_, pools, dilation) in enumerate(STAGES[size])
        )
        refined = [widths[-1], *widths[-3::-1], width]
        self.refine = nn.ModuleList(
            Refine([skip, *refined[i - 1 : i]], refined[i], last=i == len(widths) - 1)
            for i, skip in enumerate(reversed(widths))
        )
        self.head = nn.Sequential(InstanceNormPlus(width), nn.ELU(), conv(width, outputs))

    def forward(self, fields: Tensor) -> Tensor:
        h, skips = self.stem(fields.contiguous(memory_format=torch.channels_last)), []
        for stage in self.stages:
            skips.append(h := stage(h))
        h = self.refine[0](skips.pop())
        for refine in self.refine[1:]:
            h = refine(skips.pop(), h)
        return self.head(h).float()
