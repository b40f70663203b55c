import os
import re
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from cipbench.cli import main
from cipbench.interfaces.meter import Meter
from cipbench.registry import registry
from pretend_gpu import PretendGpu

LINES = Path(__file__).with_name("slow.txt").read_text().splitlines()
SLOW = re.compile("|".join(re.escape(line).replace(r"\*", ".*") for line in LINES))
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    if SLOW.match(item.nodeid.removeprefix("tests/")):
        item.add_marker("slow")


def pytest_runtest_setup(item):
    given = item.callspec.params.values() if hasattr(item, "callspec") else ()
    for name, package in {"sbi": "sbi", "helmholtz": "devito", "darcy": "devito"}.items():
        if any(isinstance(value, str) and value == name for value in given) and not find_spec(
            package
        ):
            pytest.skip(f"{package} is not installed")


@pytest.fixture(autouse=True)
def gpu(request):
    """Tests marked `cuda` run on a GPU, or on a pretend one where there is none."""
    pretend = request.node.get_closest_marker("cuda") and not torch.cuda.is_available()
    with PretendGpu() if pretend else nullcontext():
        yield


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    """The default store is then a new one in every test."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def without_flushing(monkeypatch):
    """No test cuts the power, and waiting for the disk would take an eighth of their time."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(autouse=True)
def figures(request, monkeypatch):
    """A figure takes longer than a small run, so only tests marked `figures` draw them."""
    if not request.node.get_closest_marker("figures"):
        monkeypatch.setattr("cipbench.reports.first_case.save_first_case", lambda *_: None)


@pytest.fixture
def own_registry(monkeypatch):
    """Plugin files, and the modules beside them, are forgotten after the test."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    registry.cache_clear()


@pytest.fixture
def clock(monkeypatch):
    """Stands in for the meter's. It moves only when a test adds to `clock.now`."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(Meter, "_now", lambda _: clock.now)
    return clock


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command line in this process; gives its exit code, stdout and stderr."""

    def call(line):
        monkeypatch.setattr(sys, "argv", ["cipbench", *line.split()])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def check_data():
    folder = os.environ.get("CIPBENCH_CHECK_DATA")
    if not folder:
        pytest.skip("CIPBENCH_CHECK_DATA is not set")
    return Path(folder)
