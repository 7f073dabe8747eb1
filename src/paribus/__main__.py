"""The `paribus` command, which `python -m paribus` runs too."""

import gc
import sys

from paribus.cli import main


def run() -> None:
    # Garbage collection of the libraries' objects, during imports and at exit, takes a sixth of a short run.
    gc.set_threshold(300_000)
    exit_code = main()
    gc.freeze()
    sys.exit(exit_code)


if __name__ == "__main__":
    run()
