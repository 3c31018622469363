"""Training curves, ours and anyone's, and whether they grok."""
