"""Does Brownian noise help? A search, then a confirmation on fresh seeds and rows, then a verdict.

Nothing here knows a model or a data set: a `Workload` trains and predicts, and `run_study` does the rest.
"""

from .design import Metric, Plan, Setting, Trial, Workload, parse_layer_sets
from .folder import Team
from .run import run_study
from .splits import Rows

__all__ = ["Metric", "Plan", "Rows", "Setting", "Team", "Trial", "Workload", "parse_layer_sets", "run_study"]
