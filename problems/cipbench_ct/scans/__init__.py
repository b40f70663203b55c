"""Users' own scans as the prior."""
