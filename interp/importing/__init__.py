"""Turning models that were trained elsewhere into runs."""
