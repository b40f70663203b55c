"""Defaults that the command line and the Python functions share."""

from pathlib import Path

STORE = Path(".cipbench")
PRESET = "cpu"
EFFECT, SCORE_EFFECT = 0.15, 0.02  # the smallest changes that `compare` calls regressions
