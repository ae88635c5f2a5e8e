"""The trainer as a study's workload: what `brownne compare` and the estimators' `compare` run."""
