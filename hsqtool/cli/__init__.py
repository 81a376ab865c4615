"""The command line. Each public module is one subcommand, and is imported only when it is needed."""

import os
import sys


def main() -> None:
    """Run ``hsqtool``."""
    # Blocks run on threads already, and BLAS starts sooner without a pool of its own.
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
    from hsqtool.cli._app import run

    run(sys.argv[1:])
