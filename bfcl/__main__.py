"""`python -m bfcl`."""

import sys
from pathlib import Path

# `-m` puts the working directory first on the path, and a pack may have its own `store.py` or `rules.py`.
if not sys.flags.safe_path and Path(sys.path[0]) != Path(__file__).parents[1]:
    del sys.path[0]

from bfcl.cli import main

main(prog_name="bfcl")
