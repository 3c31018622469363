"""What is measured: one file per analysis, a model and data in, rows out."""
