"""Reference posteriors from MCMC: how they are certified, and how they are kept."""
