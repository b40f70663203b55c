import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import cipbench
from cipbench.diffusion import GuidedSampler
from cipbench.interfaces.meter import Meter
from cipbench.learning import LearnedMethod
from cipbench.registry import registry
from cipbench.runs.plan import plan_cells, plan_task
from cipbench.support.seeds import stream

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
SIMULATED = sorted(registry().problems.keys() - {"pairs"})
LEARNED = [name for name, cls in registry().methods.items() if issubclass(cls, LearnedMethod)]
GUIDED = [name for name, cls in registry().methods.items() if issubclass(cls, GuidedSampler)]
LEARNED += GUIDED
COMMAND = [sys.executable, "-m", "cipbench"]


def smoke(problem, method, settings=None, **arguments):
    [record] = cipbench.run(problem, method, preset="smoke", settings=settings, **arguments)
    return record


def export(path, **options):
    """The pairs in a user's file."""
    settings = {
        f"problem.{key}": value
        for key, value in ({"cases": 999} | options | {"path": str(path)}).items()
    }
    return cipbench.export("pairs", settings=settings)


def everything(pairs, name):
    return np.concatenate([pairs[f"{name}_{split}"] for split in ("train", "validation", "test")])


def rows(**arguments):
    return json.loads(cipbench.leaderboard(format="json", **arguments))


def rows_of(label, **arguments):
    return [row for row in rows(**arguments) if row["label"] == label]


def made(record):
    return {phase for phase, reused in record["reused"].items() if not reused}


def rewrite(path, content):
    """In place, keeping the time of modification, as `cp -p` and `rsync -t` can."""
    before = os.stat(path) if Path(path).exists() else None  # noqa: PTH116
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    if before:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def plan(problem, method, preset="smoke", settings=None):
    [cell] = plan_cells(plan_task(problem, preset, settings or {}), [method], 0, settings or {})
    return cell


def fit_in_memory(cell, pairs, device="cpu"):
    """The fit that the runner would make, never saved or checkpointed."""
    base = cell.base and fit_in_memory(cell.base, pairs, device)
    method = cell.create(Meter(), device=device, base=base)
    method.fit(cipbench.TrainingData(pairs, Meter()), stream("fit", method.name, cell.seed))
    return method


def supported():
    """Every simulated problem with every method that can run on it."""
    offers = {name: plan_task(name, "smoke", {}).problem.offers() for name in SIMULATED}
    methods = registry().methods.items()
    return [(p, method) for p in offers for method, cls in methods if cls.needs <= offers[p]]


def brief(method):
    """Settings for a few steps, cases and draws."""
    settings = {"problem.cases": 2, "problem.draws": 2}
    if method in LEARNED:
        for name in filter(None, (method, registry().method(method).builds_on)):
            settings |= {f"{name}.examples": 120, f"{name}.batch": 4}
    return settings


def simulate(problem, count, split="validation"):
    return problem.simulate(cipbench.Cases(split, range(count)))


def process(line, path=None, **arguments):
    """A command in a process of its own, with `path` importable."""
    env = os.environ | ({"PYTHONPATH": str(path)} if path else {})
    return subprocess.run(
        [*COMMAND, *line.split()], capture_output=True, text=True, env=env, **arguments
    )


def install(folder, name, source):
    """Lay out a one-file plugin as pip would."""
    (folder / f"{name}-1.dist-info").mkdir(parents=True, exist_ok=True)
    (folder / f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (folder / f"{name}-1.dist-info/entry_points.txt").write_text(f"[cipbench]\n{name} = {name}\n")
    (folder / f"{name}.py").write_text(source)


def sbibm_case(check_data, problem, number):
    """A published observation and its 10,000 reference draws."""
    folder = check_data / "sbibm" / problem.replace("-", "_") / str(number)
    names = ("observation.csv", "reference_posterior_samples.csv.bz2")
    return [np.loadtxt(folder / name, delimiter=",", skiprows=1) for name in names]
