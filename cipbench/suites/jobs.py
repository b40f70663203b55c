"""A suite's cells, in a form that another process can take up."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, get_args, get_origin

from cipbench.interfaces.options import Options
from cipbench.registry import registry
from cipbench.runs.plan import Cell, Settings, Task, plan_anchors, plan_cells, plan_task, scoped
from cipbench.suites.file import MethodEntry, ProblemEntry, Suite
from cipbench.support.errors import InputError, require_choice

MOST_CELLS = 10**4


@dataclass(frozen=True)
class Job:
    problem: str
    method: str
    preset: str
    split: str
    seed: int
    label: str
    settings: dict[str, Any]
    anchor: bool = False

    def task(self) -> Task:
        return plan_task(self.problem, self.preset, self.settings)

    def cell(self, task: Task | None = None) -> Cell:
        return plan_cells(task or self.task(), [self.method], self.seed, self.settings, self.label)[
            0
        ]


def plan_jobs(suite: Suite, settings: Settings) -> dict[str, list[tuple[Job, Cell]]]:
    """By table. Each table's anchors come first, since they make the data that the rest share."""
    for method in suite.methods:
        for name in method.problems:
            require_choice("problem of this suite", name, [p.name for p in suite.problems])
    problems = [(entry, own) for entry in suite.problems for own in _problem_variants(entry)]
    methods = [(entry, *variant) for entry in suite.methods for variant in _method_variants(entry)]
    _require_few(len(problems) * sum(len(entry.seeds or suite.seeds) for entry, *_ in methods))
    tables: dict[str, list[tuple[Job, Cell]]] = {}
    planned = set()
    for problem, shared in problems:
        shared |= {f"problem.{key}": value for key, value in scoped(settings, "problem").items()}
        task = plan_task(problem.name, suite.preset, shared)
        if (id(problem), task.key) in planned:  # one file under another spelling
            continue
        planned.add((id(problem), task.key))
        for entry, label, own in methods:
            if entry.problems and problem.name not in entry.problems:
                continue
            if not registry().method(entry.name).needs <= task.offers(
                registry().method(entry.name)
            ):
                hint = "Give that method's entry the key `problems`, to say where it runs."
                raise InputError(f"'{entry.name}' cannot run on '{problem.name}'. {hint}")
            own = own | {f"method.{k}": v for k, v in scoped(settings, entry.name).items()}
            for seed in dict.fromkeys(entry.seeds or suite.seeds):
                job = Job(
                    problem.name, entry.name, suite.preset, suite.split, seed, label, shared | own
                )
                cell = job.cell(task)
                tables.setdefault(cell.task.table.key, []).append((job, cell))
    return {name: [*_anchors(_distinct(rows)), *rows] for name, rows in tables.items()}


def _distinct(rows: list[tuple[Job, Cell]]) -> list[tuple[Job, Cell]]:
    seen = set()
    for job, _ in rows:
        if (job.label, job.seed) in seen:
            raise InputError(f"Two rows on '{job.problem}' are named '{job.label}'. Add a `label`.")
        seen.add((job.label, job.seed))
    return rows


def _anchors(rows: list[tuple[Job, Cell]]) -> Iterator[tuple[Job, Cell]]:
    like, options = rows[0][0], rows[0][1].task.table.problem.options
    settings = {key: value for key, value in like.settings.items() if key.startswith("problem.")}
    settings |= {"problem.cases": options.cases, "problem.draws": options.draws}
    for cell in plan_anchors([cell for _, cell in rows]):
        name = cell.method.name
        yield (
            Job(like.problem, name, like.preset, like.split, cell.seed, name, settings, True),
            cell,
        )


def _problem_variants(entry: ProblemEntry) -> Iterator[dict[str, Any]]:
    for values, _ in _sweep(entry.options, registry().problem(entry.name).Options):
        yield {f"problem.{key}": value for key, value in values.items()}


def _method_variants(entry: MethodEntry) -> Iterator[tuple[str, dict[str, Any]]]:
    """Swept values go into the label, so that `compare` can tell the rows apart."""
    cls = registry().method(entry.name)
    for values, swept in _sweep(entry.options, cls.FitOptions, cls.SampleOptions):
        # A key with a dot is another's: the problem's, or that of a method which this builds on.
        if any(key.startswith("problem.") for key in values):
            raise InputError(f"Options of the problem go under `problems`, not '{entry.name}'.")
        settings = {key if "." in key else f"method.{key}": value for key, value in values.items()}
        yield " ".join([entry.label or entry.name, *swept]), settings


def _sweep(
    options: Mapping[str, Any], *kinds: type[Options]
) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """Every combination of the listed values, with `key=value` for those that vary."""
    types = {key: field.annotation for kind in kinds for key, field in kind.model_fields.items()}
    choices = {}
    for key, value in options.items():
        if value == []:
            raise InputError(f"The option '{key}' lists no values.")
        choices[key] = value if _depth(value) > _nesting(types.get(key)) else [value]
    _require_few(math.prod(map(len, choices.values())))
    for chosen in product(*choices.values()):
        values = dict(zip(choices, chosen, strict=True))
        shown = {
            k: v if isinstance(v, str) else json.dumps(v)
            for k, v in values.items()
            if len(choices[k]) > 1
        }
        yield values, [f"{key}={text}" for key, text in shown.items()]


def _depth(value: Any) -> int:
    return 1 + _depth(next(iter(value), None)) if isinstance(value, list) else 0


def _nesting(annotation: Any) -> int:
    """The depth of the deepest list that an option takes as one value."""
    inner = max(map(_nesting, get_args(annotation)), default=0)
    return (
        0 if get_origin(annotation) is dict else inner + (get_origin(annotation) in (list, tuple))
    )


def _require_few(cells: int) -> None:
    if cells > MOST_CELLS:
        raise InputError(f"A suite may have at most {MOST_CELLS} cells; this has {cells} or more.")
