"""One case's reference, which counts only if its chains agree."""

import math
from typing import Any

import numpy as np

from cipbench.interfaces.problem import Problem
from cipbench.mcmc.options import McmcOptions
from cipbench.mcmc.sampler import explore
from cipbench.references.stored import packed
from cipbench.support.errors import InputError, located
from cipbench.support.files import Arrays

EFFECTIVE = 1000  # draws that are aimed for; 400 certify


def certify_case(
    problem: Problem,
    y: np.ndarray,
    truth: np.ndarray | None,
    options: McmcOptions,
    rng: np.random.Generator,
    device: str = "cpu",
) -> tuple[Arrays | None, dict[str, Any]]:
    """What to store, or None; and `certified`, `rhat`, `ess` and any `error`.

    A quarter of the chains start at the `truth`, the case's own latents, if they are known.
    """
    assert problem.latents is not None
    try:
        trace = explore(problem.latents, y, options, EFFECTIVE, rng, truth, device)
    except (InputError, MemoryError, OSError):  # which say nothing of the case
        raise
    except Exception as error:
        return None, {"certified": False, "rhat": None, "ess": None, "error": located(error)}
    found = {"rhat": trace.rhat, "ess": trace.effective}
    evidence = {name: value if math.isfinite(value) else None for name, value in found.items()}
    stored = packed(problem, y, trace, rng) if trace.converged() else None
    return stored, {"certified": trace.converged(), **evidence, "error": None}
