"""Reading text files as people save them, and writing CSV that is safe to open."""
