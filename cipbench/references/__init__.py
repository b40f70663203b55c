"""Reference posteriors from MCMC: how they are certified, and how a problem ships them."""
