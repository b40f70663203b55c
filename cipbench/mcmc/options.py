from typing import Literal

from pydantic import Field

from cipbench.interfaces.options import Options


class McmcOptions(Options):
    engine: Literal["auto", "mixture", "hmc"] = Field(
        "auto", description="auto is hmc for many parameters"
    )
    rounds: int = Field(
        24, ge=0, le=1000, description="of importance sampling, before chains take over"
    )
    population: int = Field(2048, ge=64, le=10**6, description="points that shape the moves")
    components: int = Field(12, ge=1, le=64, description="of the proposal mixture, at most")
    chains: int = Field(64, ge=4, le=4096, description="chains run as one batch")
    gradient_chains: int = Field(16, ge=4, le=4096, description="the same, for HMC")
    jumps: int = Field(10, ge=1, le=1000, description="independence steps in a sweep")
    max_sweeps: int = Field(4096, ge=16, description="where to stop without convergence")
    other_modes: bool = Field(False, description="after least squares, search along its valleys")
    widening: float = Field(1.5, ge=1, description="of the curvature at each mode, for the start")
