"""Harmonic analysis of a model: over a finite group, or over parities."""
