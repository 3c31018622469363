"""Our own forward pass, which runs a model with any edits."""
