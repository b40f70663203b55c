"""Commands that take data, fits and draws in and out."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import cipbench
from cipbench.cli.flags import (
    CaseAxis,
    Device,
    Json,
    Name,
    OptionalName,
    Plugins,
    Preset,
    Seed,
    Set,
    Store,
    assigned,
)
from cipbench.support.defaults import PRESET, STORE

app = typer.Typer()


@app.command()
def fit(
    problem: Name,
    method: Name,
    output: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    preset: Preset = PRESET,
    seed: Seed = 0,
    settings: Set = None,
    device: Device = "auto",
    plugin: Plugins = None,
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Write a fit as a folder that works elsewhere, without the training data."""
    from cipbench.fitted.verdict import calibration_text

    calibration = cipbench.fit(
        problem,
        method,
        output,
        preset=preset,
        seed=seed,
        settings=assigned(settings),
        device=device,
        store=store,
    )
    text = f"Wrote {output}. {calibration_text(calibration)}"
    print(json.dumps({"output": str(output), "calibration": calibration}) if as_json else text)


@app.command()
def sample(
    measurements: Annotated[str, Option(metavar="FILE[:NAME]", help="(case, *y), or just one.")],
    output: Annotated[Path, Option(metavar="FILE", help="Gets (case, draw, *x).")],
    problem: OptionalName = None,
    method: OptionalName = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="From `fit`, in their place.")] = None,
    draws: Annotated[int, Option(help="Draws for each measurement.")] = 512,
    case_axis: CaseAxis = "auto",
    preset: Preset = PRESET,
    seed: Seed = 0,
    settings: Set = None,
    device: Device = "auto",
    plugin: Plugins = None,
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Draw from the posteriors of your own measurements."""
    report: dict[str, Any] = {}
    drawn = cipbench.sample(
        problem,
        method,
        measurements,
        draws,
        model=model,
        output=output,
        report=report,
        case_axis=case_axis,
        preset=preset,
        seed=seed,
        settings=assigned(settings),
        device=device,
        store=store,
    )
    _written(output, {"draws": drawn}, as_json, **report)


@app.command()
def export(
    problem: Name,
    output: Annotated[Path, Option(metavar="FILE", help="A .npz, .mat, .h5, .nc or .csv file.")],
    preset: Preset = PRESET,
    seed: Annotated[int, Option(hidden=True)] = 0,  # shared flags, which change no data
    device: Annotated[str, Option(hidden=True)] = "auto",
    settings: Set = None,
    plugin: Plugins = None,
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Write a problem's training, validation and test pairs."""
    arrays = cipbench.export(
        problem, output, preset=preset, settings=assigned(settings), store=store
    )
    _written(output, arrays, as_json)


@app.command()
def contrast(
    draws: Annotated[Path, Argument(metavar="DRAWS.npy", help="(case, draw, *x) or (draw, *x).")],
    region: Annotated[Path, Option(metavar="A.npy", help="A mask shaped like x.")],
    background: Annotated[Path, Option(metavar="B.npy", help="A mask shaped like x.")],
    threshold: Annotated[float, Option(help="In the units of x.")],
    level: Annotated[float, Option(help="Of the interval.")] = 0.9,
    figure: Annotated[Path | None, Option(metavar="FILE.png", help="Draw the first case.")] = None,
    as_json: Json = False,
) -> None:
    """The posterior of mean(A) - mean(B): an interval, P(> threshold) and a histogram."""
    from cipbench.reports.contrast import contrast_text

    results = cipbench.contrast(draws, region, background, threshold, level=level, figure=figure)
    print(json.dumps(results) if as_json else contrast_text(results))


def _written(path: Path, arrays: dict[str, Any], as_json: bool, **more: Any) -> None:
    shapes = {name: array.shape for name, array in arrays.items()}
    summary = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
    print(
        json.dumps({"output": str(path), "shapes": shapes, **more})
        if as_json
        else f"Wrote {path}: {summary}"
    )
