"""Studies: grids of runs over settings and seeds, how they are trained, and their statistics."""
