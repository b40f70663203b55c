"""Tables A1 and A2 of Dasgupta et al. 2023, for heat conduction, and what else suits it."""

from cipbench.interfaces.plugin import Presets

METHOD_PRESETS: dict[str, Presets] = {
    "csgm-ncsn": {
        "paper": {
            "size": "large",
            "steps": 5,
            "step_size": 1e-7,
            "levels": 125,
            "sigma_max": 15.0,
            "sigma_min": 1e-3,
            "learning_rate": 1e-5,
            "batch": 128,
            "examples": 400_000 * 128,
        }
    },
    "cgan": {
        "cpu": {"latent_size": 8},
        "gpu": {"latent_size": 8},
        "paper": {
            "latent_size": 3,
            "penalty": 0.1,
            "batch": 50,
            "activation": "leaky_relu",
            "critic_steps": 4,
            "examples": 500 * 10_000,
            "learning_rate": 1e-3,
        },
    },
}
