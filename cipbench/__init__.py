"""Benchmarks for posterior sampling in physics inverse problems."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Names load on first use, so that `cipbench --help` does not wait for NumPy or torch.
EXPORTS = {
    "Cases": "interfaces.problem",
    "GaussianNoise": "interfaces.noise",
    "InputError": "errors",
    "Latents": "interfaces.latents",
    "Method": "interfaces.method",
    "Options": "interfaces.options",
    "Pairs": "interfaces.problem",
    "Posterior": "interfaces.problem",
    "Problem": "interfaces.problem",
    "ProblemOptions": "interfaces.problem",
    "Quantity": "interfaces.problem",
    "TrainingData": "interfaces.view",
    "export": "commands.export",
    "hookimpl": "registry",
    "leaderboard": "commands.leaderboard",
    "list_plugins": "commands.listing",
    "run": "commands.run",
    "sample": "commands.sample",
}

if TYPE_CHECKING:
    from cipbench.commands.export import export as export
    from cipbench.commands.leaderboard import leaderboard as leaderboard
    from cipbench.commands.listing import list_plugins as list_plugins
    from cipbench.commands.run import run as run
    from cipbench.commands.sample import sample as sample
    from cipbench.errors import InputError as InputError
    from cipbench.interfaces.latents import Latents as Latents
    from cipbench.interfaces.method import Method as Method
    from cipbench.interfaces.noise import GaussianNoise as GaussianNoise
    from cipbench.interfaces.options import Options as Options
    from cipbench.interfaces.problem import Cases as Cases
    from cipbench.interfaces.problem import Pairs as Pairs
    from cipbench.interfaces.problem import Posterior as Posterior
    from cipbench.interfaces.problem import Problem as Problem
    from cipbench.interfaces.problem import ProblemOptions as ProblemOptions
    from cipbench.interfaces.problem import Quantity as Quantity
    from cipbench.interfaces.view import TrainingData as TrainingData
    from cipbench.registry import hookimpl as hookimpl
else:
    __all__ = list(EXPORTS)

    def __getattr__(name: str) -> Any:
        if name not in EXPORTS:
            raise AttributeError(f"module 'cipbench' has no attribute {name!r}")
        return getattr(import_module(f"cipbench.{EXPORTS[name]}"), name)
