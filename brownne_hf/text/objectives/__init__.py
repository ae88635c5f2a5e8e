"""What a model is trained to answer."""

from brownne_hf.text.objectives.base import Objective
from brownne_hf.text.objectives.multi_label import MultiLabel
from brownne_hf.text.objectives.regression import Regression
from brownne_hf.text.objectives.single_label import SingleLabel

__all__ = ["OBJECTIVES", "MultiLabel", "Objective", "Regression", "SingleLabel"]

# The first that recognises a column of labels gets it. SingleLabel takes any, so it comes last.
OBJECTIVES: dict[str, type[Objective]] = {cls.kind: cls for cls in (MultiLabel, Regression, SingleLabel)}
