import pytest

from brownne_hf.errors import UserError
from brownne_hf.writing import FolderKind, OutputFolder, replacing

KIND = FolderKind("a note", "note.json", "mark", 1, ("text.txt",))


def test_of_two_writers_of_one_new_file_one_wins_whole_and_the_other_is_told(tmp_path):
    path = tmp_path / "out.csv"
    with pytest.raises(UserError, match="someone else"), replacing(path, overwrite=False) as slow:
        slow.write_text("slow")
        with replacing(path, overwrite=False) as quick:
            quick.write_text("quick")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.csv", "quick")]


def write(folder, files, **keywords):
    with OutputFolder(folder, KIND, **keywords).writing() as (scratch, record):
        record["mark"] = 1
        for name, text in files.items():
            (scratch / name).write_text(text)


def test_a_folder_is_replaced_whole_or_not_at_all_and_the_users_files_stay(tmp_path):
    write(tmp_path / "out", {"text.txt": "old", "extra.txt": "old"})
    (tmp_path / "out/mine.txt").write_text("mine")
    with pytest.raises(UserError, match=r"mine\.txt"):
        write(tmp_path / "out", {"text.txt": "new", "mine.txt": "ours"}, overwrite=True)
    assert (tmp_path / "out/text.txt").read_text() == "old"
    write(tmp_path / "out", {"text.txt": "new"}, overwrite=True)
    texts = {path.name: path.read_text() for path in tmp_path.glob("out/*.txt")}
    assert texts == {"text.txt": "new", "mine.txt": "mine"}
