"""Copies a store's results into the package: `python -m publish.ship STORE`."""

import json
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from safetensors.numpy import load, save

import cipbench
from cipbench.fitted.model import FAMILIARITY
from cipbench.registry import registry
from cipbench.results.identity import problem_options, rows_of
from cipbench.runs.plan import plan_task
from cipbench.store import published
from cipbench.store.entries import read_entry, write_manifest
from cipbench.store.records import Record, read_records, write_record
from publish.sources import ON_A_GPU

FITS = ("csgm", "diffusion-prior")


def cell_of(record: Record) -> str:
    row = [record[key] for key in ("problem", "label", "preset", "seed")]
    return json.dumps([*row, record["hardware"]["device"], _sizes(problem_options(record))])


def ship(store: Path) -> None:
    """Each finished test record of this version replaces the published one of its cell, and each
    first seed of the `FITS` at the `cpu` preset brings its model folder. A GPU's records have other
    budgets and cases, and stay out of the package."""
    folders = {"cpu": published.FOLDER, "cuda": ON_A_GPU}
    earlier = {cell_of(r): r for folder in folders.values() for r in read_records(folder)}
    current = (record for row in rows_of(read_records(store)) for record in row.records)
    for record in sorted(current, key=lambda record: record["created"]):
        if not replaces(record, old := earlier.get(cell_of(record))):
            continue
        record.pop("store", None)
        write_record(folder := folders[record["hardware"]["device"]], record)
        earlier[cell_of(record)] = record
        if old and old["id"] != record["id"]:
            (folder / f"records/{old['id']}.json").unlink()
        if folder == published.FOLDER and brings_its_fit(record):
            _ship_fit(record["problem"], record["method"], store)


def replaces(record: Record, old: Record | None) -> bool:
    about = record["status"], record["split"], record["versions"]["cipbench"]
    if about != ("ok", "test", version("cipbench")) or not _repeatable(record):
        return False
    is_control = "anchor" in registry().method(record["method"]).traits
    if is_control and record["seed"]:  # it runs again beside each seed of a method
        return False
    if not old or old["versions"]["cipbench"] != version("cipbench"):
        return True
    # A control runs again beside each method, with that method's draws. The fullest is kept.
    more = problem_options(record)["draws"] - problem_options(old)["draws"]
    if more and is_control:
        return bool(more > 0)
    return record["created"] > old["created"]


def _repeatable(record: Record) -> bool:
    """Whether it made its own fit, or built on a published one of another method."""
    model = record.get("model")
    return not model or (model["name"] == "published" and model["method"] != record["method"])


def brings_its_fit(record: Record) -> bool:
    """Not in the lesion suite, whose fits are those of the leaderboard."""
    if (record["preset"], record["seed"]) != ("cpu", 0) or record["label"] not in FITS:
        return False
    planned = plan_task(record["problem"], "cpu", {}).problem.recorded_options()
    return _sizes(record["options"]["problem"]) == _sizes(planned)


def _sizes(options: dict[str, Any]) -> dict[str, Any]:
    return options | {"draws": None}


def _ship_fit(problem: str, method: str, store: Path) -> None:
    folder = published.FOLDER / "fits" / problem / method
    folder.parent.mkdir(parents=True, exist_ok=True)
    cipbench.fit(problem, method, folder, store=store)
    _shrink(folder, read_entry(folder).info)


def _shrink(folder: Path, info: dict[str, Any]) -> None:
    """Leave out what only `sample` needs, and keep the layers' matrices in half precision, which is
    finer than the bfloat16 that they were trained in."""
    (folder / FAMILIARITY).unlink(missing_ok=True)
    for path in folder.rglob("*.safetensors"):
        tensors = load(path.read_bytes())
        matrices = (name for name in tensors if name.endswith("weight") and tensors[name].ndim > 1)
        path.write_bytes(save(tensors | {name: tensors[name].astype("f2") for name in matrices}))
    write_manifest(folder, info)


if __name__ == "__main__":
    ship(Path(sys.argv[1]))
