"""Tables about accuracy that combine several rows."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from cipbench.reports.tables import number
from cipbench.results.identity import machine_of
from cipbench.results.ranking import Row
from cipbench.results.winners import winners as winners_of
from publish.sources import PROBLEMS, Line, Sources, seconds_a_draw

HEADLINES = ("csgm", "csgm-physics", "mmps", "laplace", "sbi", "gaussian", "reference", "prior")
PUBLISHED_NPE = {"two-moons": 0.606, "slcp": 0.901}  # Lueckmann et al. 2021


def headline(sources: Sources) -> list[Line]:
    def excess(problem: str, label: str) -> float | None:
        row = sources.published.row(problem, label)
        return row.metrics["excess_crps"] if row else None

    return [{"method": one} | {name: excess(name, one) for name in PROBLEMS} for one in HEADLINES]


def winners(sources: Sources) -> list[Line]:
    return [
        {"problem": problem, "track": won.track, "winner": won.row.name, "excess CRPS": won.score}
        | {"lead": won.verdict}
        | {"seeds": len(won.row.finished)}
        | _times(won.row)
        | {"timed on": won.row.newest["hardware"]["cpu"]}
        for problem in PROBLEMS
        for won in winners_of(sources.published.of(problem)[0])
    ]


def lesions(sources: Sources) -> list[Line]:
    """On the CT table with the most cases, and then on real scans."""
    board = max(sources.published.of("ct"), key=lambda board: board.options["cases"])
    lines = []
    for row in (row for row in board.rows if not row.newest["oracle"]):
        covered = [v for v in row.newest["per_case"]["contrast_coverage"] if v is not None]
        line = {"slices": "phantoms", "method": row.name, "HU in the body": row.metrics["rmse_hu"]}
        line |= {"excess misfit": row.metrics["excess_misfit"]}
        line |= {"covered": f"{sum(covered):.0f} of {len(covered)}"}
        line |= {"coverage": row.metrics["contrast_coverage"]}
        lines += [line | {"train s": row.seconds["train"]}] * (row.name != "prior")
    return lines + sources.lines("held_out_patients")


def lacking(sources: Sources) -> list[Line]:
    """The cells of the suite that have no record."""
    missing: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for cell in sources.cells:
        row = sources.published.row(cell["problem"], cell["label"])
        if not row or cell["seed"] not in (record["seed"] for record in row.records):
            missing[cell["problem"]][cell["label"]].append(cell["seed"])

    def named(problem: str, label: str, seeds: list[int]) -> str:
        begun = sources.published.row(problem, label)
        return f"{label} (seed {' and '.join(map(str, seeds))})" if begun else label

    return [
        {"problem": problem, "not yet run": ", ".join(named(problem, *one) for one in rows.items())}
        for problem, rows in missing.items()
    ]


def earlier(sources: Sources) -> list[Line]:
    """Version 0.3's rows of the methods that have no newer one, beside its `csgm`."""
    lines = []
    for problem in PROBLEMS:
        rows = [row for board in sources.earlier.of(problem)[:1] for row in board.rows]
        left = [row for row in rows if not sources.published.row(problem, row.name)]
        for row in rows if left else ():
            if not row.newest["oracle"] and (row in left or row.name == "csgm"):
                line: Line = {"problem": problem, "method": row.name}
                line |= {"energy distance": row.metrics["energy_distance"]}
                line |= {"nRMSE": row.metrics["nrmse"], "spread/skill": row.metrics["spread_skill"]}
                lines.append(line | _times(row))
    return lines


def earlier_guided(sources: Sources) -> list[Line]:
    lines = sources.lines("guided_rows")
    return [one for one in lines if not sources.published.row(one["problem"], one["method"])]


def ratios(sources: Sources) -> list[Line]:
    pairs = (
        ("csgm", "sbi"),
        ("csgm-physics", "sbi"),
        ("csgm-physics", "csgm"),
        ("csgm-fast", "csgm"),
    )
    lines = []
    for labels in pairs:
        for problem in PROBLEMS:
            a, b = (sources.published.row(problem, label) for label in labels)
            if a and b:
                line = {"rows": " / ".join(labels), "problem": problem}
                line["excess CRPS"] = _ratio(a.metrics["excess_crps"], b.metrics["excess_crps"])
                if machine_of(a.newest) == machine_of(b.newest):
                    line["training time"] = _ratio(a.seconds["train"], b.seconds["train"])
                    line["draws a second"] = number(seconds_a_draw(b) / seconds_a_draw(a))
                lines.append(line)
    return lines


def papers(sources: Sources) -> list[Line]:
    """Dasgupta et al. 2023 for heat and Helmholtz; Adler and Öktem 2018 for CT."""

    def nrmse(row: Row) -> float | None:
        return row.metrics["nrmse"]

    def spread(row: Row) -> float:
        return float(np.sqrt(row.newest["per_case"]["spread"]).mean())  # type: ignore[arg-type]

    def each(
        problem: str, labels: str, value: Callable[[Row], float | None], unit: str = ""
    ) -> tuple[str, str]:
        version, rows = sources.together(problem, *labels.split())
        return ", ".join(f"`{row.name}` {number(value(row))}{unit}" for row in rows), version

    claims = {
        ("Heat: nRMSE", "score model 0.371, cGAN 0.378, on one case"): (
            each("heat", "csgm cgan reference", nrmse)
        ),
        ("Helmholtz: error", "lower for the score model"): each("helmholtz", "csgm cgan", nrmse),
        ("Helmholtz: size of the std", "lower for the score model"): (
            each("helmholtz", "csgm cgan reference", spread, " kPa")
        ),
        ("Helmholtz: 300 draws", "20 min on a Quadro RTX 8000; the cGAN almost at once"): (
            each("helmholtz", "csgm csgm-fast cgan", lambda row: 300 * seconds_a_draw(row), " s")
        ),
        ("CT: one draw", "20 ms, on clinical scans"): (
            each("ct", "cwgan csgm-fast", lambda row: 1e3 * seconds_a_draw(row), " ms")
        ),
    }
    header = "measure", "paper", "here", "version"
    return [dict(zip(header, claim + found, strict=True)) for claim, found in claims.items()]


def sbibm(sources: Sources) -> list[Line]:
    return [one | {"published NPE": PUBLISHED_NPE[one["problem"]]} for one in sources.lines("c2st")]


def _times(row: Row) -> Line:
    return {f"{phase} s": f"{row.seconds[phase] or 0:.1f}" for phase in ("train", "sample")}


def _ratio(a: float | None, b: float | None) -> str:
    return f"{a / b:.3f}" if a and b else "-"
