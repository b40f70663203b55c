"""No command loses a user's file, leaves litter, or starts what there is no room for."""

import errno
import io
import os
import signal
import subprocess
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

import cipbench
from cipbench import InputError
from cipbench.runs import room
from helpers import COMMAND, made, smoke

PAIRS = "--problem pairs --preset smoke --set problem.path=runs.npz"
SAMPLE = "sample --measurements y.npy"
MINE = f"{SAMPLE} {PAIRS} --plugin mine.py --method mine"
PLUGIN = """
import time, numpy as np, cipbench
from pathlib import Path
class Mine(cipbench.Method):
    name = "mine"
    class SampleOptions(cipbench.Options):
        table: str = ""
        waits: bool = False
    def sample(self, y, draws, rng):
        if self.sample_options.waits:
            Path("waiting").touch()
            time.sleep(600)
        return np.full((draws, 2), np.load("x.mean.npy"))
"""


@pytest.fixture
def files(own_registry):
    x = np.random.default_rng(0).random((200, 2))
    np.savez("runs.npz", x=x, y=x)
    for name in ("y.npy", "table.npy", "x.mean.npy"):
        np.save(name, x[0])
    Path("mine.py").write_text(PLUGIN)
    Path("soft.npz").symlink_to("runs.npz")
    Path("hard.npz").hardlink_to("runs.npz")


def contents():
    visible = (file for file in Path().rglob("*") if file.is_file() and "cache" not in str(file))
    return {file: file.read_bytes() for file in visible if file.parts[0] != ".cipbench"}


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"export {PAIRS} --output {name}"
            for name in ("runs.npz", "new/../runs.npz", "soft.npz", "hard.npz")
        ),
        f"export {PAIRS.replace('runs', 'soft')} --output runs.npz",
        f"{SAMPLE} {PAIRS} --method gaussian --output runs.npz",
        f"{MINE} --output mine.py",
        f"{MINE} --set method.table=table.npy --output table.npy",
        f"{MINE} --output x.npy",
        f"{SAMPLE} --model model --output model/familiarity.npz",
    ],
)
def test_no_command_writes_over_an_input(line, files, cli):
    cli(f"fit {PAIRS} --method gaussian --output model")
    before = contents()
    code, _, err = cli(line)
    assert (code, "would overwrite the input" in err) == (2, True), err
    assert contents() == before


def test_nor_over_a_record_or_a_mapped_array(files):
    record = smoke("gaussian", "prior")
    with pytest.raises(InputError, match="would overwrite"):
        cipbench.report(f".cipbench/records/{record['id']}.json")
    mapped, settings = np.load("y.npy", mmap_mode="r"), {"problem.path": "runs.npz"}
    with pytest.raises(InputError, match="would overwrite"):
        cipbench.sample("pairs", "prior", mapped, output="y.npy", settings=settings)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_command_leaves_no_litter(how, files, cli):
    line = f"{MINE} --output out/d.npy"
    with subprocess.Popen([*COMMAND, *line.split(), "--set", "method.waits=true"]) as victim:
        while not Path("waiting").exists() and victim.poll() is None:
            time.sleep(0.01)
        assert cli(f"export {PAIRS} --output out/a.npz")[0] == 0
        assert list(Path("out").glob(".*"))  # a live command's are left alone
        victim.send_signal(how)
    if how == signal.SIGKILL:
        cli(f"export {PAIRS} --output out/a.npz")
    assert victim.returncode != 0 and [file.name for file in Path("out").iterdir()] == ["a.npz"]


HEAT = "--problem heat --method prior"


@pytest.mark.parametrize(
    ("line", "size"),
    [
        (f"run {HEAT} --set problem.cases=1000 --set problem.draws=1e5", "GB on the disk"),
        (f"run {HEAT} --set problem.pairs=1e7", "94.1 GB of memory"),
        (f"fit {HEAT} --set problem.pairs=1e7 --output m", "94.1 GB of memory"),
        ("export --problem heat --set problem.pairs=1e7 --output a.npz", "94.1 GB of memory"),
        (
            f"sample {HEAT} --measurements y.npy --draws 1000000 --output d.npy",
            "314 GB on the disk",
        ),
        ("run suite.yaml --set problem.pairs=1e7", "94.1 GB of memory"),
    ],
)
def test_what_there_is_no_room_for_is_refused_at_once(line, size, cli, monkeypatch):
    monkeypatch.setattr(room, "free_on_disk", lambda _: 10**11)
    monkeypatch.setattr(room, "free_memory", lambda: 10**10)
    np.save("y.npy", np.zeros((100, 28, 28)))
    Path("suite.yaml").write_text("{problems: heat, methods: prior}")
    code, _, err = cli(line)
    assert code == 2 and size in err and " GB is free" in err and "Simulating" not in err


def test_what_is_stored_needs_no_room(monkeypatch):
    smoke("gaussian", "gaussian")
    monkeypatch.setattr(room, "free_on_disk", lambda _: 10)
    assert not made(smoke("gaussian", "gaussian"))
    with pytest.raises(InputError, match="is free"):
        smoke("gaussian", "gaussian", seed=1)


@pytest.mark.parametrize(
    ("values", "cause"), [(10**11, "claims the shape"), (10**9, "claims the shape")]
)
def test_an_archive_is_judged_by_the_size_that_it_claims(values, cause):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (values,)}
    )
    with zipfile.ZipFile("runs.npz", "w") as archive:
        for name in "xy":
            archive.writestr(f"{name}.npy", header.getvalue())
    with pytest.raises(InputError, match=cause):
        cipbench.export("pairs", settings={"problem.path": "runs.npz"})


@pytest.mark.figures
def test_a_read_only_store_answers_what_it_holds(cli, monkeypatch):
    line = "run --problem gaussian --method gaussian --preset smoke"
    before = cli(line)[1]

    def refusing(function, writes):
        def call(path, *arguments, **options):
            if ".cipbench" in str(path) and writes(*arguments):
                raise OSError(errno.EROFS, "Read-only file system", str(path))
            return function(path, *arguments, **options)

        return call

    # Permissions would not hold back a test that runs as root.
    monkeypatch.setattr(os, "mkdir", refusing(os.mkdir, lambda *_: True))
    monkeypatch.setattr(os, "open", refusing(os.open, lambda flags, *_: flags & os.O_ACCMODE))
    monkeypatch.setattr(io, "open", refusing(io.open, lambda mode="r", *_: "w" in mode))
    assert cli(line)[:2] == (0, before)
    code, out, err = cli(f"{line} --label again")
    assert code == 0 and "again" in out and "is not kept" in err
    code, _, err = cli(f"{line} --seed 1")
    assert code == 1 and "Read-only" in err
