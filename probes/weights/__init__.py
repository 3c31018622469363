"""Probes of the weights: their changes, their gradients, and the loss around them."""
