"""The same problem with more or less noise."""

from copy import copy
from dataclasses import replace
from functools import partial
from inspect import get_annotations, signature
from typing import Any

import numpy as np

from cipbench.interfaces.noise import Noise
from cipbench.interfaces.problem import Cases, Pairs, Problem, ProblemOptions
from cipbench.support.errors import InputError
from cipbench.support.seeds import stream


def own_option(options: ProblemOptions, name: str) -> bool:
    """Whether a problem has its own option by a name that all have since taken, and so
    applies it itself."""
    classes = (cls for cls in type(options).__mro__ if cls is not ProblemOptions)
    return name.endswith(("noise_scale", "certify")) and any(
        name in get_annotations(cls) for cls in classes
    )


def scale_asked(options: ProblemOptions, name: str) -> float:
    return 1.0 if own_option(options, name) else float(getattr(options, name))


def unscaled(problem: Problem) -> tuple[Problem, float]:
    """The problem that this one was made from, and the factor on its noise."""
    return vars(problem).get("_unscaled", (problem, 1.0))


def with_noise(problem: Problem, factor: float) -> Problem:
    """With `factor` times the sd of the noise. Latents and a reference that cannot follow are
    withdrawn, so that neither ever stands for the old noise."""
    problem, before = unscaled(problem)
    if (scale := before * factor) == 1:
        return problem
    noise, cls = problem.noise, type(problem)
    if (
        not noise
        or type(noise).scaled is Noise.scaled
        or cls.log_likelihood is not Problem.log_likelihood
    ):
        raise InputError(
            f"The noise of '{problem.name}' cannot be scaled. That takes a `noise` that has "
            "`scaled`, as Gaussian noise does, and no other likelihood."
        )
    twin: Any = copy(problem)
    twin._unscaled, twin.noise = (problem, scale), noise.scaled(scale)
    twin.latents = problem.latents and problem.latents.scaled(scale, twin)
    twin.simulate = partial(_simulate, problem, noise, scale)
    if "noise_scale" in signature(problem.reference).parameters:
        twin.reference = partial(twin.reference, noise_scale=scale)
    else:
        twin.reference = partial(Problem.reference, twin)
        twin.offers = partial(
            frozenset, twin.offers() - (set() if twin.certifies() else {"reference"})
        )
    return twin


def _simulate(problem: Problem, noise: Noise, scale: float, cases: Cases) -> Pairs:
    """Whichever way the problem makes its noise, that is replaced."""
    pairs = problem.simulate(cases)
    if pairs.y_clean is None:
        raise InputError(f"The noise of '{problem.name}' cannot be scaled: it gives no `y_clean`.")
    rngs = (stream("noise", cases.split, index) for index in cases.indices)
    each = zip(pairs.y_clean, pairs.y, rngs, strict=True)
    return replace(
        pairs, y=np.stack([noise.rescale(clean, y, scale, rng) for clean, y, rng in each])
    )
