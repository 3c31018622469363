"""The commands: parse, call, print. They import the rest only when they run."""
