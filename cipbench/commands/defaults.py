"""Defaults that the command line and the Python functions share."""

from pathlib import Path

STORE = Path(".cipbench")
PRESET = "cpu"
