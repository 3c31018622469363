"""The command line. Each command parses its arguments, calls a public function and prints the
result.

Commands import the rest of interp only when they run, so that `--help` is instant.
"""
