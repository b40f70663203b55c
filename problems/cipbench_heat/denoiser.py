"""The prior's true denoiser: the mean of x = g f^T over its table, given x + sigma e."""

import torch
from torch import Tensor

from cipbench import Constant
from cipbench_heat.prior import POINTS, atoms, plateau, ramp

CHUNK = {"cpu": 8, "cuda": 4096}  # fields at once; on a CPU their tables should stay in the cache
G, G_SHARES, F, F_SHARES = map(Constant, (*atoms(plateau, 1), *atoms(ramp, POINTS)))


def denoise(x: Tensor, sigma: Tensor) -> Tensor:
    """(batch, nodes, nodes) and (batch,) or (1,) -> (batch, nodes, nodes).

    The log weight of an entry is (g' x f - |g|^2 |f|^2 / 2) / sigma^2 + ln p(g) + ln p(f), which is
    one product of two matrices with three more columns than x.
    """
    g, f, precision = G.like(x), F.like(x), sigma.expand(len(x))[:, None, None] ** -2
    g_logs, f_logs = (shares.like(x).log()[:, None] for shares in (G_SHARES, F_SHARES))
    right = torch.cat([f, f.square().sum(1, True), torch.ones_like(f_logs), f_logs], 1)
    ends = -g.square().sum(1, True) / 2 * precision, g_logs, torch.ones_like(g_logs)
    left = torch.cat([g @ x * precision, *(end.expand(len(x), -1, -1) for end in ends)], 2)
    means = []
    for part in left.split(CHUNK[x.device.type]):
        logs = part @ right.T
        means.append(logs.flatten(1).softmax(1).view(logs.shape) @ f)
    return g.T @ torch.cat(means)
