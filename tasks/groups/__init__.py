"""Finite groups and their representations, all computed from a Cayley table."""
