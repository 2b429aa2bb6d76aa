"""Starts the `lmkl` command, which is also `python -m lmkl_dask`."""

import gc
import sys


def launch() -> int:
    # What the libraries make on import lives to the end. Searching it for garbage, again and again
    # and once more at the exit, would take a quarter of the start-up.
    gc.disable()
    from lmkl_dask.cli.main import main

    gc.freeze()
    gc.enable()
    return main()


if __name__ == "__main__":
    sys.exit(launch())
