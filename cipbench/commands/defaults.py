"""Defaults that the command line and the Python functions share."""

from pathlib import Path

STORE = Path(".cipbench")
PRESET = "cpu"
PROVING_GROUNDS = ("heat", "ct")  # `check` tries a method on the first that offers what it needs
EFFECT, SCORE_EFFECT = 0.15, 0.02  # the smallest changes that `compare` calls regressions
