"""Time interp against TransformerLens and JAX, and print the ratios. Run it on a quiet machine.

Usage: python benchmarks/compare.py [PART ...], with names from PARTS in the files beside this one.
"""

from __future__ import annotations

import sys

import of_analysis
import of_commands
import of_influence
import of_overheads
import of_training
from tabulate import tabulate

if __name__ == "__main__":
    modules = (of_training, of_overheads, of_analysis, of_influence, of_commands)
    parts = {part.__name__: part for module in modules for part in module.PARTS}
    measures = [row for name in sys.argv[1:] or parts for row in parts[name]()]
    table = [(*row, row[2] / row[1]) for row in measures]
    print(tabulate(table, ("", "interp", "against", "unit", "ratio"), "github", floatfmt=".2f"))
