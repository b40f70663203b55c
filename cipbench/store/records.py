"""The record of one run: the format that tables and outside scripts read."""

from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from cipbench.progress import say
from cipbench.store.files import write_json

Numbers = dict[str, float | None]


@with_config(ConfigDict(extra="allow"))
class Record(TypedDict):
    """docs/store.md describes each key."""

    format: Literal[1]
    id: str
    created: str
    problem: str
    method: str
    label: str
    preset: str
    seed: int
    split: str
    status: Literal["ok", "failed", "timeout"]
    error: str | None
    metrics: Numbers
    checks: dict[str, str]
    check_details: dict[str, Numbers]
    seconds: Numbers
    per_case: dict[str, list[float | None]]
    diagnostics: dict[str, Any]
    counts: dict[str, dict[str, int | None]]
    reused: dict[str, bool]
    fresh_noise: bool | None
    oracle: bool
    problem_version: int
    fingerprint: str | None
    options: dict[str, dict[str, Any]]
    source: str
    versions: dict[str, str]
    hardware: dict[str, Any]
    peak_memory: dict[str, int | None]
    command: str


def write_record(store: Path, record: Record) -> None:
    write_json(store / "records" / f"{record['id']}.json", record)


def read_records(store: Path) -> list[Record]:
    """All readable records, oldest first. A damaged one is reported and left where it is."""
    adapter, records = TypeAdapter(Record), []
    for path in (store / "records").glob("*.json"):
        try:
            records.append(adapter.validate_json(path.read_bytes()))
        except ValidationError as errors:
            error = errors.errors()[0]
            cause = " ".join([*map(str, error["loc"]), error["msg"]])
            say(f"The record {path} is damaged and left out: {cause}.")
    return sorted(records, key=lambda record: record["created"])
