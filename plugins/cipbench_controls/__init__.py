"""Rows whose faults are known, to show what each score and check can tell."""

from cipbench import Method, hookimpl
from cipbench_controls.gaussian import Gaussian
from cipbench_controls.oracles import Collapsed, Reference, Shuffled
from cipbench_controls.prior import Prior


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Reference, Collapsed, Shuffled, Prior, Gaussian]
