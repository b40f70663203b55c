"""What the paper's score model costs, from a few of its steps. Weights do not affect the time."""

import numpy as np
import pytest
import torch

from cipbench.learning import autocast
from cipbench.runs.plan import plan_task
from timing import fitted, seconds, training_pairs

DRAWS = 300  # as the paper times


def evaluation_seconds(method, batch):
    parts = method.pipeline
    x, y = (torch.rand(batch, *one.shape) for one in (parts.x, parts.y))
    with torch.no_grad(), autocast(parts.options, "cpu"):
        return seconds(lambda: parts.model.scaled_score(x, y)) / batch


def evaluations(method):
    return len(method.pipeline.model.sigmas()) * method.sample_options.steps + 1


def test_paper_sampler(benchmark):
    paper, _ = fitted("helmholtz", "csgm-ncsn", {"method.examples": 4, "method.batch": 2}, "paper")
    each = min(evaluation_seconds(paper, batch) for batch in (1, 4))
    theirs = each * evaluations(paper) * DRAWS
    brief = {"csgm.examples": 8, "csgm.batch": 2, "method.examples": 8, "method.batch": 2}
    fast, _ = fitted("helmholtz", "csgm-fast", brief)
    arguments = training_pairs("helmholtz", 1).y[0], DRAWS, np.random.default_rng(0)
    benchmark.pedantic(fast.sample, arguments, rounds=3, warmup_rounds=1)
    benchmark.extra_info |= {
        "paper, s an evaluation": each,
        "evaluations a draw": evaluations(paper),
        "paper, hours": theirs / 3600,
        "csgm-fast, s": benchmark.stats["min"],
        "times as fast": theirs / benchmark.stats["min"],
    }


@pytest.mark.parametrize("problem", ["helmholtz", "ct"])
def test_unaffordable(benchmark, problem):
    sizes = plan_task(problem, "cpu", {}).problem.options
    arguments = problem, "csgm-ncsn", {"method.examples": 96}, "cpu", sizes.pairs
    method, step = benchmark.pedantic(fitted, arguments)
    each, count = evaluation_seconds(method, 16), evaluations(method)
    benchmark.extra_info |= {
        "problem": problem,
        "width": method.pipeline.options.width,
        "s a training step": step,
        "ms an evaluation": 1e3 * each,
        "evaluations a draw": count,
        "hours to draw a row": each * count * sizes.cases * sizes.draws / 3600,
    }
