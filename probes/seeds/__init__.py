"""Is it the same solution in every seed?"""
