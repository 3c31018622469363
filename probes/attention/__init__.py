"""Probes of what attention heads attend to, and of what they pass on."""
