"""A fit as a folder that needs neither the store nor the training data."""

import math
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from cipbench.errors import InputError
from cipbench.interfaces.noise import GaussianNoise
from cipbench.interfaces.problem import Cases, Pairs, Problem, Quantity
from cipbench.machine import versions
from cipbench.models.fitted import FAMILIARITY, Fitted, read_familiarity
from cipbench.registry import registry
from cipbench.runs.plan import Cell, Settings, Task, require_extra, require_scopes, scoped
from cipbench.store.entries import MANIFEST, Damaged, read_entry, write_manifest
from cipbench.store.files import read_arrays, write_arrays

FORMAT = 1
FIT, UNKNOWN = "fit", "unknown.npz"


class Described(Problem):
    """Stands in for a problem of which the method needs only the shapes and the noise."""

    def __init__(self, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        super().__init__()
        self.name, self.y_shape = about["name"], tuple(about["y_shape"])  # type: ignore[misc]
        low, high = arrays["bounds"].tolist()
        self.x = Quantity(
            tuple(about["x_shape"]), about["units"], (low, high), mask=arrays.get("mask")
        )
        self.noise = GaussianNoise(arrays["noise_sd"]) if "noise_sd" in arrays else None

    def simulate(self, cases: Cases) -> Pairs:
        raise NotImplementedError


def require_replaceable(folder: Path) -> None:
    """Only an empty folder, or a model that nobody has added to, may be written over."""
    if folder.is_file():
        raise InputError(f"The output {folder} is a file; name a folder.")
    if held := {
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()
    }:
        try:
            entry = read_entry(folder)
            ours = "model" in entry.info and held == {MANIFEST, *entry.files}
        except Damaged:
            ours = False
        if not ours:
            raise InputError(f"The output {folder} holds other files; name a new or empty folder.")


def write_model(folder: Path, model: Fitted) -> None:
    cell, problem = model.cell, model.cell.task.problem
    # The values that nulls stood for, so that new defaults cannot change the networks' shapes.
    chosen = cell.fit_options.model_dump(mode="json")
    chosen |= {
        key: model.notes[key] for key in chosen if chosen[key] is None and key in model.notes
    }
    gaussian = problem.noise if isinstance(problem.noise, GaussianNoise) else None
    described = {"grid", "noise"} if gaussian else {"grid"}
    physics = cell.method.needs - described or "features" in problem.offers()
    info = {
        "model": FORMAT,
        "problem": {
            "name": problem.name,
            "version": problem.version,
            "options": problem.options_without_data() if physics else None,
            "x_shape": problem.x.shape,
            "y_shape": problem.y_shape,
            "units": problem.x.units,
        },
        "method": cell.method.name,
        "fit": chosen,
        "sample": cell.sample_options.model_dump(mode="json"),
        "calibration": model.calibration,
        "versions": versions(),
    }
    arrays = {"bounds": problem.x.bounds, "mask": problem.x.mask}
    arrays["noise_sd"] = gaussian.sd if gaussian else None
    folder = folder.resolve()
    partial, replaced = (folder.with_name(f".{uuid.uuid4().hex}.tmp") for _ in range(2))
    try:
        shutil.copytree(model.fit, partial / FIT, ignore=shutil.ignore_patterns(MANIFEST))
        write_arrays(partial / FAMILIARITY, vars(model.familiarity))
        write_arrays(partial / UNKNOWN, {k: v for k, v in arrays.items() if v is not None})
        write_manifest(partial, info)
        require_replaceable(folder)
        if folder.exists():
            folder.rename(replaced)
        partial.rename(folder)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def read_model(folder: Path, settings: Settings) -> Fitted:
    try:
        info = read_entry(folder).info
    except (Damaged, NotADirectoryError) as damage:
        raise InputError(f"{folder} is not a whole model from `cipbench fit`: {damage}.") from None
    if info.get("model") != FORMAT:
        newer = info.get("model", -math.inf) > FORMAT
        raise InputError(f"{folder} is {'from a newer cipbench' if newer else 'not a model'}.")
    method, about = registry().method(info["method"]), info["problem"]
    require_extra(method)
    require_scopes(settings, ["method", method.name])
    changes = scoped(settings, method.name) | scoped(settings, "method")
    if fixed := sorted(changes.keys() & info["fit"].keys()):
        raise InputError(f"'{fixed[0]}' affects the fit, which a model folder has already made.")
    problem: Problem = Described(about, read_arrays(folder / UNKNOWN))
    if about["options"] is not None:
        cls = registry().problem(about["name"])
        if cls.version != about["version"]:
            raise InputError(
                f"{folder} was fitted on version {about['version']} of '{cls.name}', "
                f"but version {cls.version} is installed."
            )
        problem = cls(cls.Options.parse(cls.name, about["options"]))
    fit = method.FitOptions.parse(method.name, info["fit"])
    sample = method.SampleOptions.parse(method.name, info["sample"] | changes)
    cell = Cell(Task(problem, "", ""), method, fit, sample, 0, method.name, None)
    # The calibration was measured with the stored sampler, and says nothing of another.
    calibration = None if changes else info["calibration"]
    return Fitted(cell, folder / FIT, {}, read_familiarity(folder), calibration)
