"""Projection and FBP against scikit-image, with as many views as pixels across."""

import numpy as np
import pytest
import torch
from skimage.transform import iradon, radon

from cipbench_ct import Ct
from cipbench_ct.geometry import radii
from cipbench_ct.options import CtOptions
from timing import seconds


@pytest.mark.parametrize("direction", ["projection", "fbp"])
@pytest.mark.parametrize(("size", "batch"), [(128, 1), (128, 64), (128, 640), (512, 16)])
def test_against_scikit_image(benchmark, size, batch, direction):
    scanner, angles = Ct(CtOptions(size=size, views=size)).scanner, np.arange(size) * 180 / size
    images = torch.rand(batch, size, size) * torch.tensor(radii(size, 1.0) < size / 2 - 2)
    image, counts = images[0].numpy(), scanner.expected_counts(images)
    sinogram = radon(image, angles)
    ours, theirs = {
        "projection": (lambda: scanner.projector.project(images), lambda: radon(image, angles)),
        "fbp": (lambda: scanner.fbp(counts), lambda: iradon(sinogram, angles)),
    }[direction]
    benchmark.pedantic(ours, rounds=3, warmup_rounds=1)
    each = benchmark.stats["min"] / batch
    benchmark.extra_info |= {"operation": direction, "size": size, "batch": batch}
    benchmark.extra_info |= {"ms each": 1e3 * each, "times as fast": seconds(theirs) / each}
