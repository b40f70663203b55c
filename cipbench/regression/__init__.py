"""Whether new records are worse than old ones."""
