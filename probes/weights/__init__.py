"""Probes of the weights: how they change, their gradients, and the loss around them."""
