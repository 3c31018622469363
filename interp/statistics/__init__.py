"""Confidence intervals over examples, rank correlations, and tests over seeds."""
