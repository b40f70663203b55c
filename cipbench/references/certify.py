"""Makes the reference posteriors that a problem ships."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from cipbench.interfaces.problem import Cases, Problem
from cipbench.mcmc.options import McmcOptions
from cipbench.mcmc.sampler import explore
from cipbench.references.shipped import log_densities, probe, split_chains
from cipbench.support.errors import RunError
from cipbench.support.files import write_arrays
from cipbench.support.progress import say
from cipbench.support.seeds import stream

EFFECTIVE = 1500
KEPT = 192  # draws of each chain


def certify(
    problem: Problem, folder: Path, options: McmcOptions, split: str, indices: Iterable[int]
) -> None:
    """Cases that have a valid file are skipped, so a second call resumes."""
    assert problem.latents is not None
    failed = []
    for index in indices:
        pairs = problem.simulate(Cases(split, [index]))
        assert pairs.latents is not None
        y, rng = pairs.y[0].astype(np.float32), stream("certify", split, index)
        with suppress(RunError):  # a stale file is replaced
            if problem.reference(y):
                continue
        trace = explore(problem.latents, y, options, EFFECTIVE, rng, truth=pairs.latents[0])
        verdict = "certified" if trace.converged() else "NOT certified"
        say(f"{split} {index}: {verdict}, R-hat {trace.rhat:.4f}, ESS {trace.effective:.0f}")
        if not trace.converged():
            failed.append(index)
            continue
        sweeps = np.unique(np.linspace(0, len(trace.z) - 1, KEPT).astype(int))
        chains = trace.z[sweeps].swapaxes(0, 1).astype(np.float32)
        fields = problem.latents.to_x(split_chains(chains)[1], y, rng)
        posterior = {
            "chains": chains,
            "mean": fields.mean(0, float).astype(np.float32),
            "std": fields.std(0, float, ddof=1).astype(np.float32),
        }
        evidence = {"rhat": trace.rhat, "effective": trace.effective}
        validity = {
            "version": problem.version,
            "probe": probe(y),
            "log_densities": log_densities(problem, chains, y),
        }
        write_arrays(folder / f"{split}-{index:02}.npz", posterior | evidence | validity)
    if failed:
        raise SystemExit(f"No reference for {split} cases {failed}.")
