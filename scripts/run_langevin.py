"""Launches `brownne-lab langevin`, with the same flags."""

import sys

from brownne_hf.experiments.cli import main

if __name__ == "__main__":
    main(["langevin", *sys.argv[1:]])
