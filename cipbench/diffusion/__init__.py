"""A toolkit for diffusion models: paths, a denoiser over any path, solvers, and priors to guide."""

import lazy_loader

# The names in __init__.pyi load on first use, so that listing plugins does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
