"""Architectures, weights, and the two ways to run them."""
