"""Tables about accuracy that combine several rows."""

from collections.abc import Callable

import numpy as np

from cipbench.reports.tables import number, table
from cipbench.results.ranking import Row, heading
from publish.sources import PROBLEMS, Line, Sources, seconds_a_draw

HEADLINES = ("method", "energy distance", "nRMSE", "mean error", "std error", "train s", "sample s")
UNHEADLINED = ("collapsed*", "shuffled*", "sbi-80s")
PUBLISHED_NPE = {"two-moons": 0.606, "slcp": 0.901}  # Lueckmann et al. 2021


def headline(sources: Sources) -> list[Line]:
    shown = table(sources.tables_of("heat")[0])
    lines = [dict(zip(shown.header, cells, strict=True)) for cells in shown.cells]
    return [
        {key: one[key] for key in HEADLINES} for one in lines if one["method"] not in UNHEADLINED
    ]


def ratios(sources: Sources) -> list[Line]:
    pairs = [("heat", "csgm", "sbi-80s")]
    for ours, theirs in (("csgm", "sbi"), ("csgm-fast", "csgm"), ("csgm-fast", "sbi")):
        pairs += [(problem, ours, theirs) for problem in PROBLEMS]
    lines = []
    for problem, *labels in pairs:
        a, b = (sources.row(problem, label) for label in labels)
        line = {"problem": problem, "rows": " / ".join(labels)}
        line["training time"] = _ratio(a.seconds["train"], b.seconds["train"])
        for name in ("mean_error", "std_error", "energy_score", "energy_distance"):
            line[heading(name)] = _ratio(a.metrics[name], b.metrics[name])
        lines.append(line | {"draws a second": number(seconds_a_draw(b) / seconds_a_draw(a))})
    return lines


def papers(sources: Sources) -> list[Line]:
    """Dasgupta et al. 2023 for heat and Helmholtz; Adler and Öktem 2018 for CT."""

    def nrmse(row: Row) -> float | None:
        return row.metrics["nrmse"]

    def spread(row: Row) -> float:
        return float(np.sqrt(row.newest["per_case"]["spread"]).mean())  # type: ignore[arg-type]

    def each(
        problem: str, labels: str, value: Callable[[Row], float | None], unit: str = ""
    ) -> str:
        rows = {label: sources.row(problem, label) for label in labels.split()}
        return ", ".join(f"`{label}` {number(value(row))}{unit}" for label, row in rows.items())

    claims = [
        (
            "Heat: nRMSE",
            "score model 0.371, cGAN 0.378, on one case",
            each("heat", "csgm cgan reference", nrmse),
        ),
        ("Helmholtz: error", "lower for the score model", each("helmholtz", "csgm cgan", nrmse)),
        (
            "Helmholtz: size of the std",
            "lower for the score model",
            each("helmholtz", "csgm cgan reference", spread, " kPa"),
        ),
        (
            "Helmholtz: 300 draws",
            "20 min on a Quadro RTX 8000; the cGAN almost at once",
            each("helmholtz", "csgm csgm-fast cgan", lambda row: 300 * seconds_a_draw(row), " s"),
        ),
        (
            "CT: one draw",
            "20 ms, on clinical scans",
            each("ct", "cwgan csgm-fast", lambda row: 1e3 * seconds_a_draw(row), " ms"),
        ),
    ]
    return [dict(zip(("measure", "paper", "here"), claim, strict=True)) for claim in claims]


def sbibm(sources: Sources) -> list[Line]:
    return [one | {"published NPE": PUBLISHED_NPE[one["problem"]]} for one in sources.lines("c2st")]


def _ratio(a: float | None, b: float | None) -> str:
    return f"{a / b:.3f}" if a and b else "-"
