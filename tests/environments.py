"""Other installations, made quickly from links to the packages of this one."""

import os
import subprocess
import sys
import zipfile
from importlib.metadata import distribution, distributions
from pathlib import Path

from helpers import ROOT


def link(folder, names=None):
    """By default, all but cipbench."""
    folder.mkdir(parents=True, exist_ok=True)
    for package in map(distribution, names) if names else distributions():
        tops = {file.parts[0] for file in package.files} - {"..", "__pycache__"}
        for top in tops if package.name != "cipbench" else ():
            if not (folder / top).exists():
                (folder / top).symlink_to(package.locate_file(top))


def unpack_cipbench(folder):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(Path().glob("cipbench-*.whl"))) as wheel:
        wheel.extractall(folder)


def new_environment(folder, pip=False):
    """Its Python and its site-packages."""
    subprocess.run([sys.executable, "-m", "venv", *["--without-pip"][pip:], folder], check=True)
    return Path(folder, "bin/python3").absolute(), next(Path(folder).absolute().glob("lib/*/site*"))


def output(*command, cwd=None, **variables):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout
