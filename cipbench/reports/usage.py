"""What `clean` prints."""

from typing import Any

from rich.filesize import decimal
from tabulate import tabulate


def usage_text(usage: dict[str, Any]) -> str:
    lines = [
        [
            kind,
            held["count"],
            decimal(held["bytes"]),
            held["unneeded"],
            decimal(held["unneeded_bytes"]),
        ]
        for kind, held in usage["folders"].items()
    ]
    header = ["folder", "items", "size", "not needed", "their size"]
    grid = tabulate(lines, header, colalign=["left", *["right"] * 4] if lines else None)
    verb = "Would free" if usage["dry_run"] else "Freed"
    return f"{grid}\n\n{verb} {decimal(usage['unneeded_bytes'])} of {decimal(usage['bytes'])}."
