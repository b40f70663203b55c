"""The options that guided samplers share."""

from pydantic import Field

from cipbench.interfaces.options import Options


class LevelOptions(Options):
    """Levels are in units of the prior's `scale`, so that they carry over to another prior."""

    steps: int = Field(64, ge=2, le=10**4, description="noise levels")
    first_level: float | None = Field(None, gt=0, description="if null, the prior's largest")
    last_level: float | None = Field(None, gt=0, description="if null, the prior's smallest")
    candidates: int = Field(0, ge=0, le=2**14, description="draws of the prior to start from")
    rounds: int = Field(0, ge=0, le=64, description="pilot runs, each the start of the next")


class WideningOptions(LevelOptions):
    widening: float = Field(0.0, ge=0, description="w in the temperature 1 + (w sigma / scale)^2")
