import json
import re
import time
from contextlib import nullcontext, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from cipbench.results.identity import rows_of
from cipbench.store.entries import MANIFEST, exclusively
from cipbench.store.records import Record, preview_path, read_records
from cipbench.support.defaults import STORE
from cipbench.support.errors import InputError
from cipbench.support.files import unfinished

REMADE = ("data", "references", "fits", "draws", "scores", "familiarity", "calibrations")
FOLDERS = (*REMADE, "certified", "records", "previews", "figures", "damaged")
KEY = re.compile(r"[0-9a-f]{20}(-[0-9a-f]{20})*(\.partial)?")
RESUMABLE = 7 * 86400  # seconds for which an interrupted run's work is kept


def clean(store: str | Path = STORE, *, dry_run: bool = False) -> dict[str, Any]:
    """Free what no current record needs: one that a leaderboard counts. Records themselves,
    figures and certified references stay, and so does any file that cipbench did not write.

    Returns the `bytes` that the store held and the `unneeded_bytes`, in all and by its `folders`.
    """
    root = Path(store)
    if not any((root / kind).is_dir() for kind in ("records", "locks")):
        raise InputError(f"{root} is not a store.")
    with nullcontext() if dry_run else exclusively(root):
        unneeded, folders = _unneeded(root), dict[str, dict[str, int]]()
        for kind in FOLDERS:
            sizes = {path: _size(path) for path in (root / kind).glob("[!.]*")}
            spare = [size for path, size in sizes.items() if path in unneeded]
            held = {"count": len(sizes), "bytes": sum(sizes.values())}
            folders |= (
                {kind: held | {"unneeded": len(spare), "unneeded_bytes": sum(spare)}}
                if sizes
                else {}
            )
        for path in () if dry_run else unneeded:
            with unfinished(path.parent) as place:  # so that no entry is ever half there
                path.rename(place / "unneeded")
    totals = {
        key: sum(held[key] for held in folders.values()) for key in ("bytes", "unneeded_bytes")
    }
    return {"dry_run": dry_run, **totals, "folders": folders}


def _unneeded(root: Path) -> set[Path]:
    records = read_records(root)
    if len(records) < len(list(root.glob("records/*.json"))):
        raise InputError("There is no telling what an unreadable record needs. Move it away first.")
    current = [record for row in rows_of(records) for record in (*row.records, *row.failures)]
    needed = {root / name for record in current for name in record.get("entries", {})}
    for fit in [path for path in needed if path.parent.name == "fits"]:
        with suppress(OSError, ValueError, KeyError):
            needed.add(root / "data" / json.loads((fit / MANIFEST).read_bytes())["info"]["data"])
    # A record of format 1 does not name its entries, which can be any that are older than it.
    since = max((_time(record) for record in current if record["format"] == 1), default=0.0)

    def is_spare(path: Path) -> bool:
        if not KEY.fullmatch(path.name) or path in needed:
            return False
        changed = max(file.stat().st_mtime for file in (path, *path.rglob("*")))
        if path.suffix:
            return changed < time.time() - RESUMABLE
        return (path / MANIFEST).exists() and changed > since

    previews = {preview_path(root, r) for r in records} - {preview_path(root, r) for r in current}
    damaged = (path for kind in REMADE for path in root.glob(f"damaged/{kind}-{'[0-9a-f]' * 8}"))
    entries = (path for kind in REMADE for path in root.glob(f"{kind}/*") if is_spare(path))
    return {*entries, *damaged, *filter(Path.exists, previews)}


def _time(record: Record) -> float:
    return datetime.fromisoformat(record["created"]).timestamp()


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
