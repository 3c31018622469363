"""How probes are run: what a probe is given, the loop over checkpoints, and the cache."""
