import time

import numpy as np
import pytest
import torch
from scipy.sparse.linalg import splu

from cipbench_helmholtz import Helmholtz
from cipbench_helmholtz.solver import solve
from helmholtz_lu import TUNED, system


@pytest.mark.parametrize("count", [1, 256, 2560])
def test_solves_against_splu_on_one_core(benchmark, monkeypatch, count):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    x = Helmholtz.latents.fields(Helmholtz.latents.sample_prior(count, np.random.default_rng(1)))
    benchmark.pedantic(solve, (x,), rounds=3, warmup_rounds=1)
    ours = benchmark.extra_info["seconds a solve"] = benchmark.stats["median"] / count
    for name, graded, options in (
        ("tuned, same grid", True, TUNED),
        ("default, full grid", False, {}),
    ):
        seconds = []
        for matrix, right, _ in (system(one, graded) for one in x[:10]):  # assembly is not charged
            started = time.perf_counter()
            splu(matrix, **options).solve(right.ravel())
            seconds.append(time.perf_counter() - started)
        benchmark.extra_info[f"times as fast as splu, {name}"] = np.median(seconds) / ours
    print(f"\n{count} fields:", benchmark.extra_info)
