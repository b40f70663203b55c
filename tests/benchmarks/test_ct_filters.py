"""The `fbp` row should have the best of the filters."""

import numpy as np
import pytest
import torch

from cipbench_ct import Ct
from cipbench_ct.lesion_test import scores
from cipbench_ct.scanner import WINDOWS
from helpers import simulate


@pytest.mark.parametrize("name", WINDOWS)
def test_fbp_filter(benchmark, name):
    problem = Ct(Ct.Options(filter=name))
    pairs, pixel = simulate(problem, 64), problem.scanner.pixel
    images = benchmark.pedantic(problem.scanner.fbp, [torch.tensor(pairs.y)]).numpy()
    errors = [
        scores(np.stack([image] * 2), x, image, pixel)["rmse_hu"]
        for image, x in zip(images, pairs.x, strict=True)
    ]
    benchmark.extra_info |= {"filter": name, "rmse hu": np.mean(errors)}
