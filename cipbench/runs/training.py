"""The life of a method's object: it is fitted and saved, and what loads is what was fitted."""

from __future__ import annotations

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from cipbench.interfaces.meter import Meter, total
from cipbench.interfaces.method import Method, observe
from cipbench.interfaces.view import TrainingData
from cipbench.runs.plugins import seeded
from cipbench.runs.shared_state import SharedState
from cipbench.store.objects import as_array, fingerprint
from cipbench.store.origins import is_built_in
from cipbench.store.state import DefaultSaver, Snapshot, altered, lost, own_attributes
from cipbench.support.arrays import real
from cipbench.support.errors import RunError
from cipbench.support.seeds import stream

if TYPE_CHECKING:
    from cipbench.interfaces.problem import Pairs
    from cipbench.runs.plan import Cell


@dataclass(frozen=True)
class Trained:
    method: Method
    info: dict[str, Any]
    """The meter's reading, and:

    `given`: a digest of each attribute that `fit` read, as `__init__` had left it
    `lost`: the attributes that a new object lacks after `load`
    `random`: whether `fit` drew random numbers
    """


def train(cell: Cell, pairs: Pairs, folder: Path, meter: Meter, **context: Any) -> Trained:
    """The time of `__init__`, `fit` and `save` all counts."""
    cls, device = cell.method, context["device"]
    shared = None if is_built_in(cls) else SharedState(cls)
    method = cell.create(meter, **context)
    readings, made = [meter.read()], Snapshot(method)
    given, read = starting_point(method, made), set[str]()
    rng, first = stream("fit", cls.name, cell.seed), pairs.y[0].copy()
    with seeded(cls, "fit", cell.seed, device=device):
        unused = _generators(rng, device)
        observe(method, read.add)
        meter.reset()
        method.fit(TrainingData(pairs, meter), rng)
        readings.append(meter.read())
        observe(method, None)
        is_random = _generators(rng, device) != unused

    fitted, saver = Snapshot(method), method.context.saver
    assert isinstance(saver, DefaultSaver)
    again = {"device": device, "base": context.get("base")}
    saver.kept = {
        name for name in fitted.digests if name in read or fitted.of(name) != made.of(name)
    }
    saver.made, saver.on_device = made.objects, device == "cpu" and "device" in read
    meter.reset()
    method.save(folder)
    readings.append(meter.read())
    info = {
        **total(readings),
        "notes": {name: note for reading in readings for name, note in reading["notes"].items()},
        "given": {name: given[name] for name in sorted(read & given.keys())},
        "lost": _lost(cell, folder, saver.kept, made, fitted, **again),
        "random": is_random,
    }

    def draw() -> np.ndarray:
        loaded = load(cell, folder, (), Meter(), **again)
        return sample(loaded, first[None], 2, [stream("probe")])

    if shared:
        shared.require_unused(draw)
    return Trained(method, info)


def starting_point(method: Method, made: Snapshot | None = None) -> dict[str, str]:
    """A digest of each thing that a sampling option could pass to `fit` through."""
    digests = (made or Snapshot(method)).digests
    options = {"sample_options": method.sample_options.model_dump(mode="json")}
    return {name: fingerprint(held) for name, held in (digests | options).items()}


def load(
    cell: Cell, folder: Path, missing: Collection[str], meter: Meter, **context: Any
) -> Method:
    """A new object with the saved fit. Reading an attribute that it is `missing` is an error, where
    it would give the value from before the fit."""
    method, device = cell.create(meter, **context), context["device"]
    with seeded(cell.method, "load", cell.seed, device=device):
        method.load(folder)
    left = {name: own_attributes(method).get(name) for name in missing}

    def refuse(name: str) -> None:
        if name in left and own_attributes(method).get(name) is left[name]:
            raise RunError(_why_lost(cell.method, name))

    if left:
        observe(method, refuse)
    return method


def takes_batches(method: Method) -> bool:
    """Of `sample` and `sample_batch`, the one that a subclass wrote last stands."""
    written = (vars(cls).keys() & {"sample", "sample_batch"} for cls in type(method).__mro__)
    own = type(method).sample_batch is not Method.sample_batch
    return own and "sample_batch" in next(filter(None, written))


def sample(
    method: Method, y: np.ndarray, count: int, rngs: Sequence[np.random.Generator], *name: int
) -> np.ndarray:
    """(case, count, *x) for y (case, *y). `name` seeds the global generators."""
    what = f"'{method.name}' made draws"
    with seeded(type(method), "sample", *name, device=method.device):
        if not takes_batches(method):  # which needs no trip to the device
            [one], [rng] = y, rngs
            return real(method.sample(one.copy(), count, rng), what)[None]
        drawn = method.sample_batch(torch.tensor(y, device=method.device), count, rngs)
        return real(as_array(drawn) if torch.is_tensor(drawn) else drawn, what)


def _lost(
    cell: Cell, folder: Path, names: set[str], made: Snapshot, fitted: Snapshot, **context: Any
) -> list[str]:
    if not names:
        return []
    method, device = cell.create(Meter(), **context), context["device"]
    blank = Snapshot(method)
    with seeded(cell.method, "load", cell.seed, device=device):
        method.load(folder)
    loaded = Snapshot(method)
    found = set(lost(names, made, fitted, blank, loaded))
    if cell.method.load is Method.load:
        found |= set(altered(names, made, fitted, loaded))
    return sorted(found)


def _why_lost(cls: type[Method], name: str) -> str:
    start = f"'{cls.name}' uses self.{name}, which `fit` changed, but"
    if cls.load is not Method.load:
        return f"{start} its `load` does not bring that back. Add it to `save(folder)` and `load`."
    return (
        f"{start} it holds something that is not saved by default, such as a library's object, a "
        "lambda or a class defined inside `fit`. Build a torch module in `__init__` and train it "
        "in `fit`, or write `save(folder)` and `load(folder)`."
    )


def _generators(rng: np.random.Generator, device: str) -> str:
    on_gpu = torch.cuda.get_rng_state() if device == "cuda" else None
    legacy = np.random.get_state()  # noqa: NPY002
    return fingerprint([rng, torch.get_rng_state(), on_gpu, legacy, hash(random.getstate()[1])])
