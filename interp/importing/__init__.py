"""Making runs of models that were trained elsewhere."""
