"""A model's weights: their names, layouts and equivalent forms."""
