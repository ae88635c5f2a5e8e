"""Does Brownian noise help? A search, then a confirmation on fresh seeds and rows, then a verdict.

A `Workload` trains and predicts, and `run.run_study` does the rest. Only `loop` and `controls`, which put a
study around a user's own training loop, ever see a model.
"""
