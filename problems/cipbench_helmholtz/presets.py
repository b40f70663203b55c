"""Tables A1 and A2 of Dasgupta et al. 2023, for the Helmholtz problem, and what else suits it."""

from cipbench.interfaces.plugin import Presets

BRIEF = {"examples": 640, "batch": 16, "width": 8}
FEW_STEPS = {"critic_steps": 2, "latent_size": 32}  # or the generator gets too few updates
GENTLE = {"weight": 1e-3}  # stronger guidance throws draws far from the prior
# A GPU would idle through the steps that suit a CPU.
WIDE, WIDE_GAN = {"batch": 256, "width": 32}, {"batch": 64, "width": 32}
METHOD_PRESETS: dict[str, Presets] = {
    "csgm-ncsn": {
        "cpu": {
            "width": 8,
            "examples": 40_000,
            "batch": 16,
            "problem.cases": 4,
            "problem.draws": 16,
        },
        "paper": {
            "size": "small",
            "steps": 5,
            "step_size": 5.7e-6,
            "levels": 256,
            "sigma_max": 50.0,
            "sigma_min": 1e-2,
            "learning_rate": 1e-4,
            "batch": 128,
            "examples": 300_000 * 128,
        },
    },
    "cgan": {
        "smoke": BRIEF,
        "gpu": WIDE_GAN,
        "paper": {
            "latent_size": 50,
            "penalty": 0.1,
            "batch": 100,
            "activation": "elu",
            "critic_steps": 4,
            "examples": 2_000 * 12_000,
            "learning_rate": 1e-4,
        },
    },
    "csgm": {"smoke": BRIEF, "gpu": WIDE},
    "csgm-fast": {"gpu": {"batch": 64}},
    "cwgan": {"smoke": BRIEF, "cpu": FEW_STEPS, "gpu": FEW_STEPS | WIDE_GAN},
    "dps": {"smoke": BRIEF, "cpu": GENTLE | {"problem.draws": 32}, "gpu": GENTLE | WIDE},
    "direct": {"smoke": BRIEF, "gpu": WIDE},
    "sbi": {"cpu": {"examples": 720_000}},  # about as long as csgm trains
    "mcmc": {
        "smoke": {"population": 64, "chains": 4, "jumps": 3, "max_sweeps": 16},
        **{
            preset: {"population": 1024, "chains": 16, "max_sweeps": 256}
            for preset in ("cpu", "gpu")
        },
    },
}
