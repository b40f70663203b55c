"""Priors for guided samplers to share."""

from cipbench import Method, hookimpl
from cipbench_priors.exact import ExactPrior
from cipbench_priors.learned import LearnedPrior


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [LearnedPrior, ExactPrior]
