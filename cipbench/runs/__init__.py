"""From a request to a record: plan, then simulate, fit, sample and score."""
