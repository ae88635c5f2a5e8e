import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, f1_score
from transformers import AutoTokenizer

import brownne_hf
from brownne_hf.errors import UserError

TEXTS = ["the film was really quite good", "bad", "a very poor plot and story", "great", "the plot was awful"]
TEXT_FILE = "text\n" + "\n".join(TEXTS)


@pytest.fixture
def predict(command, tmp_path, monkeypatch):
    monkeypatch.setattr("brownne_hf.text.data.streaming.CHUNK_ROWS", 2)

    def predict(run, content, *flags, name="new.csv"):
        if content is not None:
            (tmp_path / name).write_text(content, encoding="utf-8")
            flags = ("--test_file", str(tmp_path / name), *flags)
        return command("predict", run.folder, "--mixed_precision", "no", *flags)

    return predict


@pytest.fixture
def run(trained):
    return trained(base="relu", alpha=0.1)


def read(path, delimiter=","):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


def plain_forward(run, texts):
    """The saved model and a padded batch of `texts`, with none of the trainer's code."""
    batch = AutoTokenizer.from_pretrained(run.folder)(texts, padding=True, return_tensors="pt")
    return brownne_hf.from_pretrained(run.folder).requires_grad_(False), batch


def test_predictions_stand_beside_the_input_in_its_order(run, predict):
    rows = read(predict(run, "id;Text\n" + "".join(f"00{n};{text}\n" for n, text in enumerate(TEXTS))).path)
    assert " ".join(rows[0]) == "id Text prediction confidence probability_disliked probability_liked line"
    assert [row["line"] for row in rows] == list("23456")
    assert [(row["id"], row["Text"]) for row in rows] == [(f"00{n}", text) for n, text in enumerate(TEXTS)]
    model, batch = plain_forward(run, TEXTS)
    expected = model(**batch).logits.softmax(1).numpy()
    np.testing.assert_allclose(column(rows, "probability_liked"), expected[:, 1], atol=1e-5)
    assert [row["prediction"] for row in rows] == [("disliked", "liked")[n] for n in expected.argmax(1)]


def test_rows_with_a_known_label_are_scored_and_the_others_still_predicted(run, predict, caplog):
    caplog.set_level("INFO", "brownne_hf")
    labels = ["liked", "", "liked", "unsure", "disliked"]
    result = predict(run, "text,label\n" + "".join(map("{},{}\n".format, TEXTS, labels)))
    rows = read(result.path)
    true, predicted = zip(*((row["label"], row["prediction"]) for row in rows[::2]), strict=True)
    assert len(rows) == result.rows == 5
    assert result.metrics["accuracy"] == pytest.approx(accuracy_score(true, predicted))
    assert result.metrics["macro_f1"] == pytest.approx(f1_score(true, predicted, average="macro"))
    assert 'new.csv, line 5: the label "unsure"' in caplog.text
    assert [row["correct"] for row in rows[1::2]] == ["", ""]


def test_a_regression_predicts_in_the_users_units(trained, predict):
    run = trained(label_column_name="year", do_regression=True)
    result = predict(run, (run.folder / "validation_predictions.csv").read_text())
    rows = read(result.path)
    np.testing.assert_allclose(column(rows, "prediction"), column(rows, "input_prediction"), atol=1e-2)
    assert np.all(np.abs(column(rows, "prediction") - 2000) < 30)
    assert result.metrics == pytest.approx(run.results["metrics"], abs=1e-3)


def test_no_text_becomes_a_formula_and_json_lines_changes_nothing(run, predict):
    cells = ["=1+1", "@good", "+cmd", "-1", "-2.5e3", 'say "good",\ttwice\n']
    records = [{"text": "good", "=note": cell, "n": n} for n, cell in enumerate(cells)]
    content = "\n".join(map(json.dumps, records))
    for name, delimiter in (("out.csv", ","), ("out.tsv", "\t")):
        rows = read(predict(run, content, "--output_file", name, name="new.jsonl").path, delimiter)
        assert [row["'=note"] for row in rows] == ["'=1+1", "'@good", "'+cmd", *cells[3:]]
    lines = (
        predict(run, content, "--output_file", "out.jsonl", name="new.jsonl").path.read_text().splitlines()
    )
    assert all(json.loads(line).items() >= row.items() for line, row in zip(lines, records, strict=True))


def test_samples_report_the_spread_of_the_noisy_model_and_leave_the_prediction_alone(run, predict):
    quiet = read(predict(run, f"text\n{TEXTS[0]}").path)
    (noisy,) = read(predict(run, f"text\n{TEXTS[0]}", "--samples", "200", "--output_file", "noisy.csv").path)
    assert noisy.items() > quiet[0].items()
    model, batch = plain_forward(run, TEXTS[:1] * 2000)
    torch.manual_seed(0)
    with brownne_hf.sampling(model):
        draws = model(**batch).logits.softmax(1)
    assert float(noisy["std_liked"]) == pytest.approx(draws[:, 1].std().item(), rel=0.3)
    share = (draws.argmax(1) == (noisy["prediction"] == "liked")).float().mean().item()
    assert float(noisy["agreement"]) == pytest.approx(share, abs=0.1)


def test_samples_repeat_under_one_seed(run, predict):
    flags = ("--samples", "3", "--overwrite_output_file", "--seed")
    first, again, other = (read(predict(run, TEXT_FILE, *flags, seed).path) for seed in "001")
    assert first == again != other


def test_nothing_is_overwritten_unasked_or_left_half_written(run, predict, monkeypatch, tmp_path):
    before = predict(run, TEXT_FILE).path.read_bytes()
    with pytest.raises(UserError, match="overwrite_output_file"):
        predict(run, "text\ngood")
    with pytest.raises(UserError, match="is the input"):
        predict(run, "text\ngood", "--output_file", "new.csv", "--overwrite_output_file")

    (tmp_path / "mine.csv").write_text("id,my prediction\n")
    with pytest.raises(UserError, match="no predictions of ours"):
        predict(run, "text\ngood", "--output_file", "mine.csv", "--overwrite_output_file")
    (tmp_path / "mine.csv").unlink()

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tqdm.auto.tqdm.update", interrupt)  # After the first chunk.
    with pytest.raises(KeyboardInterrupt):
        predict(run, TEXT_FILE, "--overwrite_output_file")
    assert (tmp_path / "predictions.csv").read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.csv", "predictions.csv", "runs"]


def test_bad_input_is_refused_before_the_model_loads(trained, predict, monkeypatch):
    run = trained(layers="none")
    monkeypatch.delattr("glue_tasks.commands.predict.load_run")
    for content, flags, message in [
        (f"{TEXT_FILE}\none,two", (), "line 7 has 2 cells"),
        ("title,body\na,b", (), 'no column "text"'),
        ("title,body\na,b", ("--text_column_names", "title", "body"), 'trained on "text"'),
        ("text\n", (), "no rows"),
        (None, (), "`test_file`"),
        (TEXT_FILE, ("--samples", "4"), "has none"),
        (TEXT_FILE, ("--glue_submission",), "needs a run on a GLUE task"),
        (TEXT_FILE, ("--output_file", "out.xlsx"), "ends in .csv"),
    ]:
        with pytest.raises(UserError, match=message):
            predict(run, content, *flags)


@pytest.mark.parametrize(
    ("task", "labels", "extra", "name", "allowed"),
    [
        ("wnli", "01", (), "WNLI.tsv", {"0", "1"}),
        ("mnli", ("neutral", "entailment"), ("--test_split_name", "ax"), "AX.tsv", {"entailment", "neutral"}),
        ("stsb", ("7.0", "9.0"), (), "STS-B.tsv", {"5.000"}),
        (
            "mnli",
            ("neutral", "entailment"),
            ("--test_split_name", "test_mismatched"),
            "MNLI-mm.tsv",
            {"entailment", "neutral", "contradiction"},
        ),
    ],
)
def test_a_submission_has_the_leaderboards_name_and_labels(
    trained, predict, tmp_path, task, labels, extra, name, allowed
):
    pairs = [f"{n}\t{text}\tthe film" for n, text in enumerate(TEXTS)]
    labelled = [f"{pair}\t{labels[n % 2]}" for n, pair in enumerate(pairs)]
    for split in ("train", "dev", "dev_matched", "dev_mismatched"):
        (tmp_path / f"{split}.tsv").write_text("\n".join(["index\tsentence1\tsentence2\tlabel", *labelled]))
    for split in ("test", "test_mismatched", "diagnostic"):
        (tmp_path / f"{split}.tsv").write_text("\n".join(["index\tsentence1\tsentence2", *pairs]))
    own = dict.fromkeys(("train_file", "text_column_names", "label_column_name"))
    run = trained(task_name=task, data_dir=tmp_path, learning_rate=1e-4, **own)
    result = predict(run, None, "--glue_submission", *extra)
    rows = read(result.path, "\t")
    assert (result.path.name, result.metrics, list(rows[0])) == (name, {}, ["index", "prediction"])
    assert [row["index"] for row in rows] == list("01234")
    assert {row["prediction"] for row in rows} <= allowed
