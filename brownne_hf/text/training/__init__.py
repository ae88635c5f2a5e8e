"""`brownne train`: the recipe, the loop, checkpoints, and what a run writes."""
