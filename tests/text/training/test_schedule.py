import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from brownne_hf.text.options import LearningOptions
from brownne_hf.text.recipe import Recipe
from brownne_hf.text.training.schedule import Schedule, choose_schedule, share_out


@given(st.integers(1, 60), st.integers(1, 20), st.integers(1, 4), st.integers(1, 3))
def test_each_epoch_takes_every_row_once_however_it_is_shared_out(rows, batch_size, processes, parts):
    schedule = Schedule(rows, batch_size, steps=100, warmup_steps=0, seed=0)
    steps = [schedule.rows_of(schedule.steps_per_epoch + step) for step in range(schedule.steps_per_epoch)]
    batches = [
        b
        for own in steps
        for rank in range(processes)
        for b in share_out(own, own % 7, rank, processes, parts)
    ]
    assert sorted(np.concatenate(batches)) == list(range(rows))


def test_steps_and_ranks_have_their_own_seeds():
    schedule = Schedule(10, 2, 100, 0, seed=0)
    assert len({schedule.seed_of(step, rank) for step in range(100) for rank in range(4)}) == 400


@pytest.mark.parametrize(("rows", "batch_size"), [(16, 16), (800, 16), (28_000, 32)])
def test_default_schedule_adapts_to_the_rows_and_not_to_the_processes(rows, batch_size):
    one, two = (choose_schedule(LearningOptions(), Recipe(), rows, processes) for processes in (1, 2))
    assert one == two
    assert one.batch_size == batch_size
    assert one.epochs >= 2
