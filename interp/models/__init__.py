"""Model architectures and weights, run by our own forward pass or by TransformerLens."""
