"""`interp align`, which asks whether every seed of a setting finds the same solution."""
