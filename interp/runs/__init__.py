"""Runs and studies on disk, and the other series of checkpoints that analyses take."""
