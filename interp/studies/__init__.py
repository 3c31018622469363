"""Grids of runs: their design, their execution, and statistics over seeds."""
