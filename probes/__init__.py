"""What is measured: one file per analysis, a model and data in, rows out."""

import sys

from interp.probes.moved import add_former_names

add_former_names(sys.modules[__name__])
