"""The conformance suite: what every method and problem must do for its rows to mean anything."""
