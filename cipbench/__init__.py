"""Benchmarks for posterior sampling in physics inverse problems."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import cipbench.store.audit  # noqa: F401 (it must hear every import from here on)

# Names load on first use, so that `cipbench --help` does not wait for NumPy or torch.
EXPORTS = {
    "Cases": "interfaces.problem",
    "Constant": "interfaces.constant",
    "GaussianNoise": "interfaces.noise",
    "InputError": "errors",
    "Latents": "interfaces.latents",
    "Method": "interfaces.method",
    "Noise": "interfaces.noise",
    "Options": "interfaces.options",
    "Pairs": "interfaces.problem",
    "Posterior": "interfaces.problem",
    "Problem": "interfaces.problem",
    "ProblemOptions": "interfaces.problem",
    "Quantity": "interfaces.problem",
    "Score": "interfaces.score",
    "TrainingData": "interfaces.view",
    "check": "commands.check",
    "compare": "commands.compare",
    "contrast": "commands.contrast",
    "export": "commands.export",
    "fit": "commands.fit",
    "global_seed": "seeds",
    "hookimpl": "registry",
    "leaderboard": "commands.leaderboard",
    "list_plugins": "commands.listing",
    "new": "commands.new",
    "plan_suite": "commands.suite",
    "register": "registry",
    "report": "commands.report",
    "run": "commands.run",
    "run_suite": "commands.suite",
    "sample": "commands.sample",
    "score": "commands.score",
}

if TYPE_CHECKING:
    from cipbench.commands.check import check as check
    from cipbench.commands.compare import compare as compare
    from cipbench.commands.contrast import contrast as contrast
    from cipbench.commands.export import export as export
    from cipbench.commands.fit import fit as fit
    from cipbench.commands.leaderboard import leaderboard as leaderboard
    from cipbench.commands.listing import list_plugins as list_plugins
    from cipbench.commands.new import new as new
    from cipbench.commands.report import report as report
    from cipbench.commands.run import run as run
    from cipbench.commands.sample import sample as sample
    from cipbench.commands.score import score as score
    from cipbench.commands.suite import plan_suite as plan_suite
    from cipbench.commands.suite import run_suite as run_suite
    from cipbench.errors import InputError as InputError
    from cipbench.interfaces.constant import Constant as Constant
    from cipbench.interfaces.latents import Latents as Latents
    from cipbench.interfaces.method import Method as Method
    from cipbench.interfaces.noise import GaussianNoise as GaussianNoise
    from cipbench.interfaces.noise import Noise as Noise
    from cipbench.interfaces.options import Options as Options
    from cipbench.interfaces.problem import Cases as Cases
    from cipbench.interfaces.problem import Pairs as Pairs
    from cipbench.interfaces.problem import Posterior as Posterior
    from cipbench.interfaces.problem import Problem as Problem
    from cipbench.interfaces.problem import ProblemOptions as ProblemOptions
    from cipbench.interfaces.problem import Quantity as Quantity
    from cipbench.interfaces.score import Score as Score
    from cipbench.interfaces.view import TrainingData as TrainingData
    from cipbench.registry import hookimpl as hookimpl
    from cipbench.registry import register as register
    from cipbench.seeds import global_seed as global_seed
else:
    __all__ = list(EXPORTS)

    def __getattr__(name: str) -> Any:
        if name not in EXPORTS:
            raise AttributeError(f"module 'cipbench' has no attribute {name!r}")
        return getattr(import_module(f"cipbench.{EXPORTS[name]}"), name)
