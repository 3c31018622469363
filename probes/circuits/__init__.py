"""Probes of how a model's parts connect: paths, circuits and attributions."""
