"""Readers of users' tables: examples, pairs, prompts and training logs."""
