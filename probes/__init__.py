"""The built-in analyses, with one folder for each question that they answer."""
