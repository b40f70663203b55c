"""The size of a network's error."""

import torch.nn.functional as F
from torch import Tensor

BLOCK = 4  # pixels


def mean_square(error: Tensor, coarse: float = 0.0) -> Tensor:
    """For each example, plus `coarse` times the same of its block means.

    In a picture the errors at edges drown those of faint, broad features, which block means bring
    out. Being quadratic, the loss is least at the same prediction for any `coarse`.
    """
    fine = error.square().flatten(1).mean(1)
    if not coarse or min(error.shape[2:]) < BLOCK:
        return fine
    return fine + coarse * mean_square(F.avg_pool2d(error, BLOCK, BLOCK // 2))
