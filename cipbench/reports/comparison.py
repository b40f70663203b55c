"""A comparison as text, for a terminal or a pull request."""

import json
from dataclasses import asdict

from cipbench.reports.formats import as_markdown_table, as_text_table
from cipbench.reports.tables import Table, number
from cipbench.results.comparison import Comparison, Finding

ORDER = ("regression", "inconclusive", "improved", "new", "passed")
HEADER = ["verdict", "problem", "method", "measure", "old", "new", "change", "could see"]
NOTE = (
    "A positive change is worse. For the excess CRPS it is a share of the whole CRPS. "
    "The cost of sampling is for each draw. "
    "'Could see' is the smallest change that would have been reported."
)


def comparison_text(comparison: Comparison, format: str) -> str:
    if format == "json":
        return json.dumps(asdict(comparison), indent=1)
    findings = sorted(comparison.findings, key=lambda finding: ORDER.index(finding.verdict))
    table = Table(f"Verdict: {comparison.verdict}", HEADER, [_cells(f) for f in findings], [NOTE])
    return as_markdown_table(table) if format == "markdown" else as_text_table(table)


def _cells(finding: Finding) -> list[str]:
    change = "-" if finding.change is None else f"{finding.change:+.1%}"
    visible = "-" if finding.visible is None else f"{finding.visible:.1%}"
    names = [finding.verdict, finding.problem, finding.label, finding.measure]
    return [*names, number(finding.old), number(finding.new), change, visible]
