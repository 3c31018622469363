"""Draws tables as figures. Only `views` and `export` can be imported without loading Matplotlib."""
