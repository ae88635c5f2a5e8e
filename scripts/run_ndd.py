"""Launches `brownne-lab ndd`, with the same flags."""

import sys

from brownne_hf.experiments.cli import main

if __name__ == "__main__":
    main(["ndd", *sys.argv[1:]])
