"""`make installs` runs these. They fetch packages."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from environments import link, new_environment, output
from helpers import DATA, ROOT
from wheelhouse import USUAL, needs

pytestmark = pytest.mark.index
PYTHON = "{}.{}".format(*sys.version_info)


def require_smoke_runs(python):
    for problem in ("heat", "helmholtz"):
        line = f"run --problem {problem} --method csgm --preset smoke --json"
        [record] = json.loads(output(python, "-m", "cipbench", *line.split()))
        assert record["status"] == "ok"


def test_the_lower_bounds_are_true():
    """torch's oldest release is gigabytes, so it is taken only if CIPBENCH_OLDEST_TORCH is set."""
    python, site = new_environment("env", pip=True)
    pins = output(sys.executable, "scripts/lowest.py", cwd=ROOT).split()
    if not os.environ.get("CIPBENCH_OLDEST_TORCH"):
        link(site, ["torch"])
        pins = [pin for pin in pins if not pin.startswith("torch==")]
    Path("lowest.txt").write_text("\n".join(pins))
    extras = f"{ROOT}[cluster,hdf5,scans]"
    output(
        python, "-m", "pip", "install", "-q", "--no-compile", "--constraint", "lowest.txt", extras
    )
    require_smoke_runs(python)
    export = [python, "-m", "cipbench", "export", "--preset", "smoke", "--output", "out.nc"]
    for name in ("failed_runs.nc", "links.h5", "workspace.mat"):
        output(*export, "--problem", "pairs", "--set", f"problem.path={DATA / 'inputs' / name}")
    for name in ("signed_jpeg2000.dcm", "no_preamble.dcm"):
        scans = f"problem.scans={DATA / 'inputs' / name}"
        output(*export, "--problem", "ct", "--set", scans, "--set", "problem.train_on=phantoms")
    Path("suite.yaml").write_text("preset: smoke\nproblems: two-moons\nmethods: mcmc")
    output(python, "-m", "cipbench", "run", "suite.yaml", "--workers", "1")
    output(python, "-m", "cipbench", "report", "--output", "report.html")


def test_a_node_with_only_the_wheelhouse():
    wheels = Path("wheels").absolute()
    output(sys.executable, ROOT / "scripts/wheelhouse.py", wheels, PYTHON, os.uname().machine)
    assert sum(wheel.stat().st_size for wheel in wheels.iterdir()) < 15e6
    python, site = new_environment("node", pip=True)
    output(python, "-m", "pip", "uninstall", "--yes", "setuptools")
    link(site, needs(USUAL, PYTHON))
    shutil.copytree(ROOT, "clone", ignore=shutil.ignore_patterns(".*", "__pycache__", "wheelhouse"))
    offline = {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": ""}
    make = "make", "install-offline", f"PYTHON={python}", f"WHEELHOUSE={wheels}"
    output(*make, cwd="clone", **offline)
    require_smoke_runs(python)
    output(python, "-c", "import sbi.inference")
    files = "tests/gpu", "tests/problems/test_ct.py", "tests/plugins/test_every_method.py"
    assert "skipped" in output(python, "-m", "pytest", "-m", "cuda", *files, cwd="clone")
