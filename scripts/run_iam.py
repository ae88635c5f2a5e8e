"""Launches `brownne-lab iam`, with the same flags."""

import sys

from brownne_hf.experiments.cli import main

if __name__ == "__main__":
    main(["iam", *sys.argv[1:]])
