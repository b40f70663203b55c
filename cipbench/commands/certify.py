from pathlib import Path
from typing import Any

import numpy as np

from cipbench.commands.outputs import inputs_of, require_writable, stored_in
from cipbench.registry import ProblemLike
from cipbench.runs.plan import Settings, plan_task, require_scopes
from cipbench.store.entries import Entries
from cipbench.support.defaults import PRESET, STORE
from cipbench.support.errors import InputError, require_choice
from cipbench.support.files import atomic, read_arrays


def certify(
    problem: ProblemLike,
    *,
    split: str = "test",
    cases: int | None = None,
    output: str | Path | None = None,
    preset: str = PRESET,
    settings: Settings | None = None,
    device: str = "auto",
    store: str | Path = STORE,
) -> list[dict[str, Any]]:
    """Make reference posteriors by MCMC for the first `cases` of a problem with a latent density,
    and keep them in the store. Those that it holds, or that the problem brings, are not made again.

    `output` names a folder that also gets each as a file, for the problem to ship.

    Returns:
        For each case: its number, whether it is `certified`, the `rhat`, `ess` and `seconds` behind
        that, and its `source`: `problem`, `store` or `made`.
    """
    require_choice("split", split, ("test", "validation"))
    require_scopes(settings or {}, ["problem"])
    sizes = {} if cases is None else {"problem.cases": cases}
    task, entries = plan_task(problem, preset, {**(settings or {}), **sizes}), Entries(Path(store))
    if "latents" not in task.scored.offers():
        raise InputError(f"'{task.problem.name}' has no density over latent parameters to sample.")
    count = task.problem.options.cases
    paths = [Path(output, f"{split}-{index:02}.npz") for index in range(count)] if output else []
    for path in paths:
        require_writable(path, *inputs_of(task), *stored_in(store))

    from cipbench.runs.certified import FILE, Certifier
    from cipbench.runs.machine import Machine
    from cipbench.runs.references import lacking

    certifier = Certifier(entries, task, split, Machine.detect(device).device)
    indices = lacking(entries, task, split)
    before = {index for index in indices if certifier.stored(index)}
    evidence = ("certified", "rhat", "ess", "seconds", "error")
    brought = dict.fromkeys(evidence) | {"certified": True, "source": "problem"}
    found = [{"case": index, **brought} for index in range(count)]
    for index, entry in certifier.all(indices).items():
        found[index] |= {name: entry.info[name] for name in evidence}
        found[index]["source"] = "store" if index in before else "made"
        if paths and entry.info["certified"]:
            with atomic(paths[index]) as file:
                np.savez_compressed(file, allow_pickle=False, **read_arrays(entry.folder / FILE))
    return found
