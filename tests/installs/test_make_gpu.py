"""`make gpu`, rehearsed on the CPU."""

import json
import subprocess
import sys
import tarfile
from argparse import Namespace
from pathlib import Path

import pytest

import gpu
from environments import output
from helpers import ROOT


@pytest.fixture
def asked():
    Path("suite.yaml").write_text("problems: [heat, helmholtz, ct]\nmethods: [csgm, direct]")
    paths = {name: Path(name).absolute() for name in ("results", "store")}
    suite = Path("suite.yaml").absolute()
    return Namespace(**paths, suite=suite, seconds=1e4, device="cpu", preset="smoke")


def test_the_most_telling_pieces_come_first(asked):
    first, *rest = gpu.pieces(asked, Path("logs"))
    names = [piece.name for piece in rest if not piece.name.startswith("profile")]
    runs = [f"{m}-{p}" for m in ("csgm", "cwgan") for p in ("heat", "helmholtz", "ct")]
    assert (first.name, first.seconds, names[:7]) == ("first-tests", 60, [*runs, "suite"])
    assert {"test_physics", "test_runs", "test_ct", "test_every_method"} <= set(names[7:])


def test_a_failure_blocks_nothing_and_each_piece_leaves_the_archive(asked, monkeypatch):
    codes = {
        "fails": "raise SystemExit(1)",
        "looks": f"import tarfile; tarfile.open({str(asked.results / gpu.ARCHIVE)!r})",
        "slow": "import time; time.sleep(600)",
        "last": "print('once')",
    }
    work = [gpu.Piece(n, ["-c", code], 0.1 if n == "slow" else 600) for n, code in codes.items()]
    monkeypatch.setattr(gpu, "pieces", lambda *_: work)
    assert gpu.main(asked) == 1
    outcomes = json.loads(Path("store/gpu/outcomes.json").read_text())["outcomes"]
    assert outcomes == {"fails": "failed", "looks": "passed", "slow": "cut short", "last": "passed"}
    work[:] = [gpu.Piece(name, ["-c", codes["last"]]) for name in codes]
    assert gpu.main(asked) == 0 and Path("store/gpu/last.log").read_text() == "once\n"


def test_records_tests_and_a_profile_are_in_the_archive(asked, monkeypatch):
    work = list(gpu.pieces(asked, asked.store / "gpu"))[:3]
    monkeypatch.setattr(gpu, "pieces", lambda *_: work)
    assert gpu.main(asked) == 0
    with tarfile.open(asked.results / gpu.ARCHIVE) as archive:
        assert "logs/first-tests.xml" in archive.getnames()
        assert any(name.startswith("records/heat-csgm-") for name in archive.getnames())
        assert b"aten::" in archive.extractfile("logs/profile-heat.log").read()


def test_it_installs_nothing_and_takes_the_python_that_it_is_given():
    for given in (f"BIN={Path(sys.executable).parent}", f"BIN=/none PYTHON={sys.executable}"):
        commands = output("make", "--dry-run", "gpu", *given.split(), cwd=ROOT)
        assert "pip" not in commands and f"{Path(sys.executable).parent}/python" in commands


def test_cuda_tests_skip_where_their_package_is_missing():
    hide = "import sys, pytest; sys.modules.update(sbi=None, devito=None); sys.exit(pytest.main())"
    chosen = "tests/plugins/test_every_method.py", "-k", "cpu and (helmholtz-prior or slcp-sbi)"
    done = subprocess.run([sys.executable, "-c", hide, *chosen], cwd=ROOT, capture_output=True)
    assert done.returncode == 0 and b"2 skipped" in done.stdout
