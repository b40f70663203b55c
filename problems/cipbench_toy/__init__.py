"""Small problems with published answers, from Lueckmann et al. 2021."""

from cipbench import Problem, hookimpl
from cipbench_toy.gaussian import Gaussian
from cipbench_toy.slcp import Slcp
from cipbench_toy.two_moons import TwoMoons


@hookimpl
def cipbench_problems() -> list[type[Problem]]:
    return [Gaussian, TwoMoons, Slcp]
