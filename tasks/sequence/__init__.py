"""Tasks that are defined by a function of a short sequence of tokens."""
