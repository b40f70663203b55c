"""Results on disk, keyed by everything that made them."""
