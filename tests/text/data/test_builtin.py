import numpy as np
import pytest

from brownne_hf.errors import UserError
from brownne_hf.text.data.options import DataOptions
from brownne_hf.text.data.splitting import overlap
from glue_tasks.builtin import load_task
from glue_tasks.tasks import TASKS


def glue(task, folder, **flags):
    return load_task(TASKS[task], str(folder), DataOptions(**flags), 0)


@pytest.mark.parametrize(
    ("task", "sizes", "label", "count"),
    [
        ("cola", (8551, 1043, 1063), "acceptable", 721),
        ("mrpc", (3668, 408, 1725), "equivalent", 279),
        ("rte", (2490, 277, 3000), "entailment", 146),
        ("qnli", (12095, 5463, 5463), "entailment", 2702),
        ("stsb", (5749, 1500, 1379), None, 2.364),
    ],
)
def test_real_glue_has_its_published_counts(shared_data, task, sizes, label, count):
    folder = shared_data / "glue" / TASKS[task].folder
    data = glue(task, folder.parent, test_file=str(folder / "test.tsv"))
    labels = data.validation["validation"].labels
    assert (len(data.train), len(labels), len(data.test["test"])) == sizes
    assert data.test["test"].labels is None
    found = np.sum(labels == data.schema.objective.classes.index(label)) if label else labels.mean()
    assert found == pytest.approx(count, abs=5e-4)


@pytest.mark.parametrize("task", ["cola", "rte", "stsb"])
def test_tsv_files_read_as_the_hubs_parquet_files_whose_test_labels_are_withheld(shared_data, task):
    folder = shared_data / "glue_hub" / task
    parquet = glue(task, folder, test_file=str(folder / "test-00000-of-00001.parquet"))
    tsv = glue(task, shared_data / "glue" / TASKS[task].folder)
    for ours, theirs in [
        (tsv.train, parquet.train),
        (*tsv.validation.values(), *parquet.validation.values()),
    ]:
        assert ours.texts == theirs.texts
        np.testing.assert_array_equal(ours.labels, theirs.labels)
    assert parquet.test["test"].labels is None


# The headers of GLUE's own files; the label is the Hub's class 1 in each.
LAYOUTS = {
    "cola": 'gj04\t1\t\t"A\n',
    "sst2": 'sentence\tlabel\n"A\t1\n',
    "mrpc": '\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\t"A\tB\n',
    "qqp": 'id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n0\t1\t2\t"A\tB\t1\n',
    "stsb": 'index\tgenre\tsentence1\tsentence2\tscore\n0\tnews\t"A\tB\t1.000\n',
    "qnli": 'index\tquestion\tsentence\tlabel\n0\t"A\tB\tnot_entailment\n',
    "rte": 'index\tsentence1\tsentence2\tlabel\n0\t"A\tB\tnot_entailment\n',
    "wnli": 'index\tsentence1\tsentence2\tlabel\n0\t"A\tB\t1\n',
    "mnli": 'index\tsentence1_parse\tsentence1\tsentence2\tlabel1\tgold_label\n0\t(S)\t"A\tB\tx\tneutral\n',
}


@pytest.mark.parametrize("task", LAYOUTS)
def test_each_task_reads_its_own_layout(write, tmp_path, task):
    for split in ("train", "dev", "dev_matched", "dev_mismatched"):
        write(LAYOUTS[task], f"{TASKS[task].folder}/{split}.tsv")
    data = glue(task, tmp_path)
    assert data.train.texts == (['"A'], ["B"])[: len(data.schema.text_columns)]
    assert data.train.labels.tolist() == [1]
    names = ["validation_matched", "validation_mismatched"] if task == "mnli" else ["validation"]
    assert list(data.validation) == names


def test_a_folder_without_the_task_says_what_it_should_hold(tmp_path):
    with pytest.raises(UserError, match=r"RTE/train\.tsv or rte/train-00000"):
        glue("rte", tmp_path)


def test_another_tasks_parquet_files_are_refused(shared_data):
    with pytest.raises(UserError, match="so it is not wnli"):
        glue("wnli", shared_data / "glue_hub" / "rte")


def test_the_demo_is_balanced_and_its_validation_rows_are_new():
    data = load_task(TASKS["demo"], None, DataOptions(), 0)
    assert np.bincount(data.train.labels).tolist() == [90] * 4
    assert np.bincount(data.validation["validation"].labels).tolist() == [30] * 4
    assert overlap(data.train, data.validation["validation"]) == []
