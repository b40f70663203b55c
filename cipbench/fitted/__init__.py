"""A fit at work on the user's own measurements, and as a folder that travels."""
