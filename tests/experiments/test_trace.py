import math

import torch

from brownne_hf.experiments.trace import Trace, evaluations_to_tolerance


def test_runs_are_scored_by_their_lowest_point_so_far():
    trace = Trace(lambda x, run: x[:, 0].abs())
    trace(torch.tensor([[4.0], [2.0], [3.0]]), torch.tensor([1, 0, 0]))
    trace(torch.tensor([[0.0], [1.0], [5.0]]), torch.tensor([0, 1, 0]))
    errors = trace.errors(torch.zeros(2, 1))
    assert errors.tolist() == [[2, 2, 0, 0], [4, 1, 1, 1]]
    assert evaluations_to_tolerance(errors).tolist() == [3, math.inf]
