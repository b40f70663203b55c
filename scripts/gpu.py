"""What `make gpu` does: pieces of work, the most telling first, for as long as there is time.

No piece blocks another. After each, one archive holds the records, the test results and the
profiles so far. The next call goes on where this one stopped.
"""

import json
import os
import signal
import subprocess
import sys
import tarfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from cipbench import InputError
from cipbench.runs.machine import Machine
from cipbench.support.files import checksum, digest, replacing

ROOT = Path(__file__).absolute().parent.parent
FIRST = ("csgm", "cwgan")
ARCHIVE = "gpu-results.tar.gz"


@dataclass(frozen=True)
class Piece:
    name: str
    arguments: list[str]
    """Of Python."""
    seconds: float = float("inf")
    """After which it gives way to the rest."""


def pieces(asked: Namespace, logs: Path) -> Iterator[Piece]:
    def tests(name: str, *chosen: str, seconds: float = float("inf")) -> Piece:
        report = f"--junitxml={logs / name}.xml"
        return Piece(name, ["-m", "pytest", "-v", "-m", "cuda", report, *chosen], seconds)

    suite = yaml.safe_load(asked.suite.read_bytes())
    where = ["--device", asked.device, "--store", str(asked.store), "--preset", asked.preset]
    quick = f"test_physics or (test_simulated_problems and heat and ({' or '.join(FIRST)}))"
    yield tests("first-tests", "tests/gpu", "-k", quick, seconds=60)
    for method in FIRST:
        for problem in suite["problems"]:
            if method == FIRST[0]:
                script = ["scripts/step_profile.py", problem, method, asked.preset, asked.device]
                yield Piece(f"profile-{problem}", script, 60)
            run = ["-m", "cipbench", "run", "--problem", problem, "--method", method]
            yield Piece(f"{method}-{problem}", [*run, *where])
    yield Piece("suite", ["-m", "cipbench", "run", str(asked.suite), *where])
    for file in sorted(ROOT.glob("tests/**/test_*.py")):
        if "pytest.mark.cuda" in file.read_text():
            yield tests(file.stem, str(file))


def attempt(piece: Piece, log: Path, seconds: float) -> int | None:
    """Its exit code, or None if it was stopped."""
    command, env = [sys.executable, *piece.arguments], os.environ | {"PYTHONUNBUFFERED": "1"}
    with log.open("ab") as file:
        child = subprocess.Popen(
            command, stdout=file, stderr=file, cwd=ROOT, env=env, start_new_session=True
        )
    try:
        return child.wait(seconds)
    except subprocess.TimeoutExpired:
        child.send_signal(signal.SIGINT)  # at which pytest writes its report
        with suppress(subprocess.TimeoutExpired):
            child.wait(5)
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def pack(folder: Path, records: Path, logs: Path) -> None:
    with replacing(folder / ARCHIVE) as new, tarfile.open(new, "w:gz") as archive:
        archive.add(logs, "logs")
        if records.exists():
            archive.add(records, "records")


def main(asked: Namespace) -> int:
    deadline = time.monotonic() + asked.seconds
    Machine.detect(asked.device)  # without a GPU, the tests would take a pretend one
    (logs := asked.store / "gpu").mkdir(parents=True, exist_ok=True)
    folders = ("cipbench", "plugins", "problems", "tests")
    code = [checksum(file) for name in folders for file in sorted((ROOT / name).rglob("*.py"))]
    version = digest(code, asked.device, asked.preset, checksum(asked.suite))
    state = logs / "outcomes.json"
    earlier = json.loads(state.read_bytes()) if state.exists() else {}
    outcomes = earlier["outcomes"] if earlier.get("version") == version else {}
    # What failed is tried again, but only after what has not yet had its turn.
    work = [piece for piece in pieces(asked, logs) if outcomes.get(piece.name) != "passed"]
    for piece in sorted(work, key=lambda piece: piece.name in outcomes):
        left, log = deadline - time.monotonic(), logs / f"{piece.name}.log"
        limit = left if piece.name in outcomes else min(left, piece.seconds)
        status = attempt(piece, log, limit) if left > 0 else None
        if status is not None or limit < left:
            outcomes[piece.name] = {0: "passed", None: "cut short"}.get(status, "failed")
            print(f"{piece.name}: {outcomes[piece.name]} ({log})", flush=True)
        state.write_text(json.dumps({"version": version, "outcomes": outcomes}, indent=1))
        pack(asked.results, asked.store / "records", logs)
        if status is None and limit == left:
            print(f"Time is up in {piece.name}. Run 'make gpu' again to go on.")
            return 1
    print(f"Wrote {asked.results / ARCHIVE}.")
    return int(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    for name in ("results", "store", "suite"):
        parser.add_argument(f"--{name}", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--device", required=True)
    parser.add_argument("--preset", required=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no piece is left running
    try:
        sys.exit(main(parser.parse_args()))
    except InputError as error:
        sys.exit(f"Error: {error}")
