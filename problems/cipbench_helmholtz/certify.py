"""Makes the shipped references: python -m cipbench_helmholtz.certify [--cases N].

Cases that have a valid file are skipped, so the command resumes.
"""

from contextlib import suppress

import numpy as np
import typer

from cipbench import Cases
from cipbench.errors import RunError
from cipbench.mcmc.options import McmcOptions
from cipbench.mcmc.sampler import explore
from cipbench.seeds import stream
from cipbench.store.files import write_arrays
from cipbench_helmholtz import Helmholtz
from cipbench_helmholtz.shipped import FOLDER, PROBE, log_densities

OPTIONS = McmcOptions(population=1024, chains=16, max_sweeps=2048)
EFFECTIVE = 1500
KEPT = 192  # draws of each chain


def certify(cases: int = 16, split: str = "test") -> None:
    problem, failed = Helmholtz(), []
    for index in range(cases):
        pairs = problem.simulate(Cases(split, [index]))
        assert pairs.latents is not None
        y, rng = pairs.y[0].astype(np.float32), stream("certify", split, index)
        with suppress(RunError):  # a stale file is replaced
            if problem.reference(y):
                continue
        trace = explore(problem.latents, y, OPTIONS, EFFECTIVE, rng, truth=pairs.latents[0])
        verdict = "certified" if trace.converged() else "NOT certified"
        print(
            f"{split} {index}: {verdict}, R-hat {trace.rhat:.4f}, ESS {trace.effective:.0f}",
            flush=True,
        )
        if not trace.converged():
            failed.append(index)
            continue
        sweeps = np.unique(np.linspace(0, len(trace.z) - 1, KEPT).astype(int))
        chains = trace.z[sweeps].swapaxes(0, 1).astype(np.float32)
        evidence = {"rhat": trace.rhat, "effective": trace.effective}
        validity = {
            "version": problem.version,
            "probe": y[PROBE],
            "log_densities": log_densities(problem, chains, y),
        }
        write_arrays(FOLDER / f"{split}-{index:02}.npz", {"chains": chains} | evidence | validity)
    if failed:
        raise SystemExit(f"No reference for {split} cases {failed}.")


if __name__ == "__main__":
    typer.run(certify)
