import subprocess
import sys
import zipfile
from pathlib import Path

from helpers import ROOT, process


def test_a_wheel_runs_the_smoke_preset_from_another_folder(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    packages = {
        path.name
        for folder in ("problems", "plugins")
        for path in (ROOT / folder).glob("cipbench_*")
    }
    assert {path.name for path in Path("site").iterdir() if not path.suffix} == {
        "cipbench",
        *packages,
    }
    result = process(
        "run --problem heat --method csgm --preset smoke", tmp_path / "site", check=True
    )
    assert "csgm" in result.stdout
