"""`python -m lmkl_dask` is `lmkl`."""

import sys

from lmkl_dask.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
