"""Makes the figures in README.md and BENCHMARKS.md from what this folder's parent holds."""
