"""The command line. Each command is a thin call into a public function."""

import errno
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import cipbench
from cipbench.commands.defaults import PRESET, STORE
from cipbench.errors import InputError, RunError
from cipbench.progress import say

app = typer.Typer(
    help=cipbench.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Preset = Annotated[str, Option(help="smoke (seconds), cpu or gpu (minutes), or paper.")]
Seed = Annotated[int, Option(help="Changes the method's randomness, never the data.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="SCOPE.KEY=V", help="An option: problem.KEY, method.KEY or NAME.KEY."),
]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Store = Annotated[Path, Option(metavar="DIR", help="The folder that keeps results.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on stdout.")]
OneProblem = Annotated[str, Option(help="A name from `cipbench list`.")]


@app.command()
def run(
    problem: Annotated[list[str], Option(help="A name from `cipbench list`. Repeats.")],
    method: Annotated[list[str], Option(help="A name from `cipbench list`. Repeats.")],
    preset: Preset = PRESET,
    seed: Seed = 0,
    settings: Set = None,
    split: Annotated[str, Option(help="test, or validation for tuning.")] = "test",
    label: Annotated[str | None, Option(help="The row's name.")] = None,
    fresh: Annotated[bool, Option("--fresh", help="Reuse nothing from the store.")] = False,
    device: Device = "auto",
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Simulate, fit, sample and score; print the leaderboard."""
    records = cipbench.run(
        problem,
        method,
        preset=preset,
        seed=seed,
        settings=_settings(settings),
        split=split,
        label=label,
        fresh=fresh,
        device=device,
        store=store,
    )
    print(json.dumps(records) if as_json else cipbench.leaderboard(store, beside=records))
    if any(record["status"] != "ok" for record in records):
        raise typer.Exit(1)


@app.command()
def sample(
    problem: OneProblem,
    method: Annotated[str, Option(help="A name from `cipbench list`.")],
    measurements: Annotated[Path, Option(metavar="Y.npy", help="(case, *y), or a single one.")],
    output: Annotated[Path, Option(metavar="OUT.npy", help="Gets (case, draw, *x).")],
    draws: Annotated[int, Option(help="Draws for each measurement.")] = 512,
    preset: Preset = PRESET,
    seed: Seed = 0,
    settings: Set = None,
    device: Device = "auto",
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Draw from the posteriors of your own measurements."""
    drawn = cipbench.sample(
        problem,
        method,
        measurements,
        draws,
        output=output,
        preset=preset,
        seed=seed,
        settings=_settings(settings),
        device=device,
        store=store,
    )
    _written(output, {"draws": drawn}, as_json)


@app.command()
def export(
    problem: OneProblem,
    output: Annotated[Path, Option(metavar="FILE.npz", help="The file to write.")],
    preset: Preset = PRESET,
    seed: Annotated[int, Option(hidden=True)] = 0,  # shared flags, which change no data
    device: Annotated[str, Option(hidden=True)] = "auto",
    settings: Set = None,
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Write a problem's training, validation and test pairs."""
    arrays = cipbench.export(
        problem, output, preset=preset, settings=_settings(settings), store=store
    )
    _written(output, arrays, as_json)


@app.command()
def leaderboard(
    format: Annotated[str, Option(help="table, markdown, csv, json or latex.")] = "table",
    problem: Annotated[str | None, Option(help="Show only this problem.")] = None,
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Print the tables of everything in the store."""
    print(cipbench.leaderboard(store, format="json" if as_json else format, problem=problem))


@app.command("list")
def list_plugins(
    as_json: Json = False, store: Annotated[Path, Option(hidden=True)] = STORE
) -> None:
    """Show the installed problems and methods, with their options."""
    from cipbench.reports.listing import listing

    plugins = cipbench.list_plugins()
    print(json.dumps(plugins, indent=1) if as_json else listing(plugins))


def _settings(assignments: list[str] | None) -> dict[str, str]:
    settings = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes SCOPE.KEY=VALUE, not '{assignment}'.")
        settings[key.strip()] = value
    return settings


def _written(path: Path, arrays: dict[str, Any], as_json: bool) -> None:
    shapes = {name: array.shape for name, array in arrays.items()}
    summary = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
    print(
        json.dumps({"output": str(path), "shapes": shapes})
        if as_json
        else f"Wrote {path}: {summary}"
    )


def main() -> None:
    try:
        app(prog_name="cipbench")
    except (InputError, RunError) as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError as error:
        say(f"Error: out of memory. {error}")
        sys.exit(1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = " The disk is full. What was stored is intact: free some space and run again."
        say(f"Error: {error}.{advice if full else ''}")
        sys.exit(1)
