import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from brownne_hf.text.options import TrainSettings
from brownne_hf.text.training.recipe import Recipe, choose_recipe, share_out


@given(st.integers(1, 60), st.integers(1, 20), st.integers(1, 4), st.integers(1, 3))
def test_each_epoch_takes_every_row_once_however_it_is_shared_out(rows, batch_size, processes, parts):
    recipe = Recipe(rows, batch_size, steps=100, warmup_steps=0, seed=0)
    steps = [recipe.rows_of(recipe.steps_per_epoch + step) for step in range(recipe.steps_per_epoch)]
    batches = [
        b
        for own in steps
        for rank in range(processes)
        for b in share_out(own, own % 7, rank, processes, parts)
    ]
    assert sorted(np.concatenate(batches)) == list(range(rows))


def test_steps_and_ranks_have_their_own_seeds():
    recipe = Recipe(10, 2, 100, 0, seed=0)
    assert len({recipe.seed_of(step, rank) for step in range(100) for rank in range(4)}) == 400


@pytest.mark.parametrize(
    ("flags", "rows", "expected"),
    [
        ({}, 240, (20, 16)),
        ({}, 800, (6, 16)),
        ({}, 28_000, (3, 32)),
        ({"task_name": "cola"}, 8551, (5, 32)),
        ({"task_name": "rte", "max_train_samples": 500}, 500, (10, 16)),
    ],
)
def test_default_recipe_adapts_to_the_rows_and_not_to_the_processes(flags, rows, expected):
    one, two = (choose_recipe(TrainSettings(**flags), rows, processes)[0] for processes in (1, 2))
    assert one == two
    assert (one.epochs, one.batch_size) == expected
