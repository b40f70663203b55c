"""What suits each method on CT."""

from cipbench.interfaces.plugin import Presets

BRIEF = {"examples": 640, "batch": 16, "width": 8}
FEW_STEPS = {"critic_steps": 2}  # or the generator gets too few updates
# A GPU would idle through the steps that suit a CPU.
WIDE, WIDE_GAN = {"batch": 256, "width": 32}, {"batch": 64, "width": 32}
METHOD_PRESETS: dict[str, Presets] = {
    "csgm-ncsn": {
        "cpu": {"width": 8, "examples": 8_000, "batch": 8, "problem.cases": 2, "problem.draws": 4}
    },
    **{name: {"smoke": BRIEF, "gpu": WIDE} for name in ("csgm", "direct")},
    "csgm-fast": {"gpu": {"batch": 64}},
    "cgan": {"smoke": BRIEF, "gpu": {"batch": 16, "width": 32}},
    "cwgan": {"smoke": BRIEF, "cpu": FEW_STEPS, "gpu": FEW_STEPS | WIDE_GAN},
    "dps": {
        "smoke": BRIEF,
        "cpu": {"examples": 100_000, "steps": 256, "problem.draws": 16},
        "gpu": {"steps": 256},
    },
    "sbi": {"cpu": {"examples": 106_000}},  # about as long as csgm trains
    "mcmc": {
        "smoke": {"population": 128, "chains": 4, "jumps": 3, "max_sweeps": 16},
        **{
            preset: {"population": 2048, "chains": 16, "max_sweeps": 256}
            for preset in ("cpu", "gpu")
        },
    },
}
