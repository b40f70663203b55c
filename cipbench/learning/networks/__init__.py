"""Residual MLPs for vectors and U-Nets for fields, with one way to call both."""
