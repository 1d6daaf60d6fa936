"""Run an op or a pipeline. See `python run.py --help`."""

import sys

from biotorch_assembly.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
