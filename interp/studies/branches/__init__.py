"""Branching: training several forks from one step of a run, to see what was decided by then."""
