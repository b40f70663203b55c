"""What learned methods share: encodings, networks and the training loop."""
