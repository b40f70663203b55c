"""References by MCMC, for the cases that a problem has none for. Each is a store entry."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from cipbench.interfaces.meter import Meter
from cipbench.interfaces.noise_scale import unscaled
from cipbench.interfaces.problem import Posterior
from cipbench.mcmc.options import McmcOptions
from cipbench.references.certify import certify_case
from cipbench.references.stored import StoredPosterior
from cipbench.registry import register, registry
from cipbench.runs import room
from cipbench.runs.data import fingerprint, read_pairs, simulate, simulator_key
from cipbench.runs.machine import Machine
from cipbench.runs.plan import Task, layered, plan_task
from cipbench.runs.plugins import seeded
from cipbench.store.entries import Absent, Entries, Entry, Lookup
from cipbench.store.source import core_digest
from cipbench.support.files import digest, read_arrays, write_arrays
from cipbench.support.process import THREAD_COUNTS
from cipbench.support.progress import announce, progress, say
from cipbench.support.seeds import stream

FILE = "reference.npz"
WORKER_BYTES = 2 * 2**30  # of free memory, for each further process


class Certifier:
    """The references of one split. None depends on the others, or on the number of processes."""

    def __init__(self, entries: Entries, task: Task, split: str, device: str) -> None:
        self._entries, self._task, self._split, self._device = entries, task, split, device
        self._pairs = read_pairs(simulate(entries, task, split))
        self._options = engine_options(task)
        self._key = simulator_key(task), unscaled(task.scored)[1], dict(self._options), split

    def all(self, indices: Sequence[int]) -> dict[int, Entry]:
        """Those that the store lacks are shared out over the cores. A case that fails is named."""
        missing = [i for i in indices if self._entries.token or not self.stored(i)]
        title = f"Certifying {len(missing)} references for {self._task.problem.name}"
        with ExitStack() as held:
            show = held.enter_context(progress(title)) if missing else None
            for number, index in enumerate(self.unclaimed(missing)):
                if number == 0:
                    cores = held.enter_context(self._workers(missing[1:]))
                seconds = self.one(index).info["seconds"]
                if number == 0:
                    announce(title, seconds * (len(missing) - 1) / cores)
                if show:
                    show((missing.index(index) + 1) / len(missing))
            made = {index: self.one(index) for index in indices}
        for index, entry in made.items():
            if not entry.info["certified"]:
                say(f"No reference for {self._split} case {index}: {why_not(entry.info)}")
        return made

    def unclaimed(self, indices: Sequence[int]) -> Iterator[int]:
        return (i for i in indices if not self._entries.is_being_made("certified", self._key_of(i)))

    def stored(self, index: int) -> Entry | None:
        with suppress(Absent):
            return self.one(index, Lookup(self._entries.root))
        return None

    def one(self, index: int, entries: Entries | None = None) -> Entry:
        problem, pairs = self._task.scored, self._pairs

        def build(folder: Path) -> dict[str, Any]:
            truth, meter = None if pairs.latents is None else pairs.latents[index], Meter()
            rng = stream("certify", self._split, index)
            with self._task.running(), seeded(type(problem), "certify", index):
                torch.set_num_threads(1)  # as in a worker
                stored, evidence = certify_case(
                    problem, pairs.y[index], truth, self._options, rng, self._device
                )
            if stored:
                write_arrays(folder / FILE, stored)
            return meter.read() | evidence

        known = self._task.simulator_files
        return (entries or self._entries).obtain("certified", self._key_of(index), build, known)

    def posterior(self, entry: Entry, index: int) -> Posterior | None:
        if not entry.info["certified"]:
            return None
        return StoredPosterior(
            self._task.scored, self._pairs.y[index], read_arrays(entry.folder / FILE)
        )

    def _key_of(self, index: int) -> str:
        case = fingerprint(self._pairs.x[index, None], self._pairs.y[index, None])
        return digest(self._key, index, case, core_digest("references.certify"))

    @contextmanager
    def _workers(self, indices: list[int]) -> Iterator[int]:
        """Further processes, if they can find the problem by its name. They work out their own
        keys, so one that saw other code or files would only waste its time."""
        task, found, cls = self._task, registry(), type(self._task.problem)
        count = min(_cores() - 1, len(indices), room.free_memory() // WORKER_BYTES)
        if self._device != "cpu" or found.problems.get(cls.name) is not cls:
            count = 0
        settings = {
            f"problem.{k}": v for k, v in task.problem.options.model_dump(mode="json").items()
        }
        files = [str(found.files[cls])] if cls in found.files else []
        store = str(self._entries.root), self._entries.token
        request = json.dumps([files, cls.name, task.preset, settings, store, self._split, indices])
        with ExitStack() as workers:
            for _ in range(count):
                worker = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, request],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,  # what fails there is tried again here, and reported
                    env=os.environ | dict.fromkeys(THREAD_COUNTS, "1"),
                )
                workers.enter_context(worker)
            yield count + 1


def engine_options(task: Task) -> McmcOptions:
    tuning = task.problem.method_presets.get("certify", {})
    return McmcOptions.parse("certify", layered(task.preset, tuning))


def _cores() -> int:
    return torch.get_num_threads()


def why_not(evidence: dict[str, Any]) -> str:
    if evidence["error"] or None in (evidence["rhat"], evidence["ess"]):
        return str(evidence["error"] or "its chains did not move")
    return f"R-hat {evidence['rhat']:.3f}, {evidence['ess']:.0f} effective draws"


def _work(request: str) -> None:
    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    files, name, preset, settings, (store, token), split, indices = json.loads(request)
    register(*files)
    entries, task = Entries(Path(store), token=token), plan_task(name, preset, settings)
    certifier = Certifier(entries, task, split, Machine.detect("cpu").device)
    for index in certifier.unclaimed(indices):
        certifier.one(index)


if __name__ == "__main__":
    _work(sys.argv[1])
