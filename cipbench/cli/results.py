"""Commands that read records."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import cipbench
from cipbench.cli.flags import (
    Json,
    Only,
    Store,
)
from cipbench.support.defaults import EFFECT, SCORE_EFFECT, STORE
from cipbench.support.errors import require_choice

app = typer.Typer()


@app.command()
def leaderboard(
    format: Annotated[str, Option(help="table, markdown, csv, json or latex.")] = "table",
    problem: Only = None,
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Print the tables of everything in the store."""
    print(cipbench.leaderboard(store, format="json" if as_json else format, problem=problem))


@app.command()
def report(
    output: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
    problem: Only = None,
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Write one offline page with the tables, plots and maps."""
    cipbench.report(output, store=store, problem=problem)
    print(json.dumps({"output": str(output)}) if as_json else f"Wrote {output}")


@app.command()
def compare(
    old: Annotated[Path, Argument(help="A store, or a file of records.")],
    new: Annotated[Path, Argument(help="The same.")],
    effect: Annotated[float, Option(help="The least change in calibration or cost.")] = EFFECT,
    score_effect: Annotated[float, Option(help="The least in the energy score.")] = SCORE_EFFECT,
    times: Annotated[bool, Option(help="Judge time too, on the same hardware.")] = True,
    format: Annotated[str, Option(help="table, markdown or json.")] = "table",
    as_json: Json = False,
) -> None:
    """Exit with 1 if NEW is worse than OLD."""
    from cipbench.reports.comparison import comparison_text

    require_choice("format", format, ("table", "markdown", "json"))
    found = cipbench.compare(old, new, effect=effect, score_effect=score_effect, times=times)
    print(comparison_text(found, "json" if as_json else format))
    if found.verdict == "regression":
        raise typer.Exit(1)
