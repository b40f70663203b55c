import numpy as np
import pytest
from scipy.sparse.linalg import splu

from cipbench.pde.solver import solve
from cipbench_helmholtz import Helmholtz
from cipbench_helmholtz.grid import WAVE
from helmholtz_lu import TUNED, system
from timing import seconds


def splu_seconds(moduli, graded, options):
    matrix, right, _ = system(moduli, graded)  # assembly is not charged
    return seconds(lambda: splu(matrix, **options).solve(right.ravel()), 1)


@pytest.mark.parametrize("count", [1, 256, 2560])
def test_against_splu(benchmark, count):
    x = Helmholtz.latents.fields(Helmholtz.latents.sample_prior(count, np.random.default_rng(1)))
    benchmark.pedantic(solve, (WAVE, x), rounds=3, warmup_rounds=1)
    ours = benchmark.stats["median"] / count
    tuned, full = (
        np.median([splu_seconds(one, *way) for one in x[:10]])
        for way in ((True, TUNED), (False, {}))
    )
    benchmark.extra_info |= {
        "fields in the batch": count,
        "ms a solve": 1e3 * ours,
        "speed over tuned, same grid": tuned / ours,
        "over default, full grid": full / ours,
    }
