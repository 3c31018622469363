"""The C++ that speeds up training and analysis on a CPU, and what compiles it."""
