"""Tables A1 and A2 of Dasgupta et al. 2023, for heat conduction."""

AS_PUBLISHED = {"fresh_noise": False, "precision": "float32", "anneal": False}
PUBLISHED = {
    "csgm-ncsn": {
        "paper": AS_PUBLISHED
        | {
            "size": "large",
            "width": 128,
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
        "paper": AS_PUBLISHED
        | {
            "network": "unet",
            "plain": True,
            "width": 32,
            "penalty_share": 1.0,
            "latent_size": 3,
            "penalty": 0.1,
            "batch": 50,
            "activation": "leaky_relu",
            "critic_steps": 4,
            "examples": 500 * 10_000,
            "learning_rate": 1e-3,
        }
    },
}
