"""Samplers that guide a shared diffusion prior with the physics, one in each file."""

from cipbench import Method, hookimpl
from cipbench_guided.daps import Daps
from cipbench_guided.dps import Dps
from cipbench_guided.mmps import Mmps
from cipbench_guided.pnp_dm import PnpDm
from cipbench_guided.tds import Tds


@hookimpl
def cipbench_methods() -> list[type[Method]]:
    return [Dps, Daps, PnpDm, Mmps, Tds]
