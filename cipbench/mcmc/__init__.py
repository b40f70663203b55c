"""Markov chain Monte Carlo over a problem's latent parameters, with all chains as one batch."""
