"""Fourier analysis of a model, over a finite group's irreps or over the parities of its bits."""
