"""Causal probes, which measure what a model loses or gains when an activation is changed."""
