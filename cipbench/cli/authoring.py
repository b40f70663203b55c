"""Commands for those who write plugins."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import cipbench
from cipbench.cli.flags import (
    Device,
    Json,
    OptionalName,
    Plugins,
    Preset,
    Set,
    assigned,
)
from cipbench.support.defaults import STORE

app = typer.Typer()


@app.command("list")
def list_plugins(
    plugin: Plugins = None,
    as_json: Json = False,
    store: Annotated[Path, Option(hidden=True)] = STORE,
) -> None:
    """Show the installed problems and methods, with their options."""
    from cipbench.reports.listing import listing

    plugins = cipbench.list_plugins()
    print(json.dumps(plugins, indent=1) if as_json else listing(plugins))


@app.command()
def new(
    kind: Annotated[str, Argument(metavar="method|problem")], name: str, as_json: Json = False
) -> None:
    """Start a plugin: an installable package in ./NAME, with an example and a test."""
    folder = cipbench.new(kind, name)
    steps = f"pip install --editable ./{folder}", f"cipbench check --{kind} {name}"
    text = "\n  ".join([f"Wrote {folder}. Next:", *steps])
    print(json.dumps({"output": str(folder)}) if as_json else text)


@app.command()
def check(
    method: OptionalName = None,
    problem: Annotated[str | None, Option(help="To check, or to check the method on.")] = None,
    preset: Preset = "smoke",
    settings: Set = None,
    device: Device = "auto",
    plugin: Plugins = None,
    store: Annotated[Path, Option(hidden=True)] = STORE,  # shared flags, which change no check
    seed: Annotated[int, Option(hidden=True)] = 0,
    as_json: Json = False,
) -> None:
    """Run the conformance suite on a method or a problem."""
    report = cipbench.check(
        method=method, problem=problem, preset=preset, settings=assigned(settings), device=device
    )
    print(json.dumps({**vars(report), "passed": report.passed}) if as_json else report)
    if not report.passed:
        raise typer.Exit(1)
