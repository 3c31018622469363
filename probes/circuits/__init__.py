"""Probes of how parts connect: paths, circuits and attributions."""
