"""What `certify` prints."""

from typing import Any

from tabulate import tabulate

SOURCES = {"problem": "comes with the problem", "store": "was stored", "made": "made"}


def certified_text(cases: list[dict[str, Any]]) -> str:
    lines = [
        [
            one["case"],
            "yes" if one["certified"] else "NO",
            one["rhat"],
            one["ess"],
            one["seconds"],
            SOURCES[one["source"]],
        ]
        for one in cases
    ]
    header = ["case", "certified", "R-hat", "effective draws", "seconds", ""]
    grid = tabulate(lines, header, floatfmt=("", "", ".4f", ".0f", ".1f"), missingval="-")
    count = sum(one["certified"] for one in cases)
    return f"{grid}\n\n{count} of {len(cases)} cases have a reference."
