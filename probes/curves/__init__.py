"""Reads training curves, from our runs or anyone's CSV file, and judges whether they grok."""
