"""Launches `brownne-lab mlp`, with the same flags."""

import sys

from brownne_hf.experiments.cli import main

if __name__ == "__main__":
    main(["mlp", *sys.argv[1:]])
