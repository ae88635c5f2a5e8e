"""Help in understanding errors."""

import numpy as np
import pytest

from brownne_hf.text.objectives import SingleLabel
from brownne_hf.text.runs import card, figures

NAMES = tuple(
    f"a very long name that starts alike {index:02} and that also ends alike" for index in range(77)
)


@pytest.fixture
def scores():
    """77 classes of ten rows. Class 70 is always taken for 71, and class 60 twice for class 3."""
    true = np.repeat(np.arange(77), 10)
    predicted = np.where(true == 70, 71, true)
    predicted[600:602] = 3
    return SingleLabel(NAMES).breakdown(true, predicted)


def test_the_card_leads_with_the_weakest_classes_and_the_most_confused_pairs(scores):
    _, _, classes, _, pairs = card._errors({"splits": {"validation": scores}})
    assert [line.split()[8] for line in classes.splitlines()[2:6]] == ["70", "71", "60", "03"]
    assert pairs.splitlines()[2:] == [
        f"| {NAMES[70]} | {NAMES[71]} | 10 |",
        f"| {NAMES[60]} | {NAMES[3]} | 2 |",
    ]


def test_the_picture_shows_those_classes_under_distinct_labels(scores):
    assert figures.pictured_classes(scores)[:4] == [NAMES[index] for index in (70, 71, 60, 3)]
    (axes,) = figures._confusion(scores).axes
    assert len({label.get_text() for label in axes.get_yticklabels()}) == 24
    np.testing.assert_allclose(
        axes.images[0].get_array()[:3, :4], [[0, 1, 0, 0], [0, 1, 0, 0], [0, 0, 0.8, 0.2]]
    )


def test_a_model_that_learned_nothing_says_so_on_both_cards(trained, command, tmp_path):
    rows = [f"the film {row},{'ab'[row % 4 == 0]}" for row in range(40)]
    (tmp_path / "same.csv").write_text("\n".join(["text,label", *rows]))
    run = trained(train_file="same.csv", metric_name="accuracy")
    command("export", run.folder, "--output_dir", "model")
    for folder in (run.folder, tmp_path / "model"):
        assert "no better than always answering the commonest class" in (folder / "README.md").read_text()
