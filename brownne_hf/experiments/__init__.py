"""The papers' experiments, and the `brownne-lab` command that runs them."""
