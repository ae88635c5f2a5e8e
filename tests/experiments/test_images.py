import functools
import gzip
import hashlib
import http.server
import shutil
import threading
from pathlib import Path

import pytest
import torch

from brownne_hf.experiments import images
from brownne_hf.experiments.images import load_digits, load_emnist


def test_digits_are_split_without_loss_or_overlap():
    data = load_digits()
    assert (len(data.train), len(data.test)) == (1348, 449)
    assert len(torch.cat([data.train.pixels, data.test.pixels]).unique(dim=0)) == 1797


def test_emnist_images_are_transposed_upright(write_emnist):
    first = load_emnist(write_emnist("bymerge", [0, 46])).train.pixels[0]
    assert first[:, 0].all()
    assert not first[:, 1:].any()


def test_letters_labels_run_from_one(write_emnist):
    data = load_emnist(write_emnist("letters", [1, 26, 2]))
    assert (data.name, data.classes, data.test.labels.tolist()) == ("emnist-letters", 26, [0, 25, 1])
    with pytest.raises(ValueError, match="from 1 to 26"):
        load_emnist(write_emnist("letters", [0, 25]))


def test_real_emnist_ones_stand_upright(shared_data):
    data = load_emnist(shared_data / "emnist")
    assert (len(data.train), len(data.test), data.classes) == (98_323, 18_000, 47)
    ones = data.test.pixels[data.test.labels == 1].float().mean(0)
    assert ones[:, 14].sum() > 2 * ones[14, :].sum()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-12],
        lambda content: b"<html>",
        lambda content: b"",
        lambda content: gzip.compress(gzip.decompress(content)[:-1]),
    ],
)
def test_a_damaged_file_is_named(write_emnist, damage):
    file = write_emnist("mnist", [3, 4]) / "emnist-mnist-test-images-idx3-ubyte.gz"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=file.name):
        load_emnist(file.parent)


@pytest.fixture
def served_archive(write_emnist, tmp_path, monkeypatch):
    """Stands a loopback server in for NIST, and gives the file that it serves."""
    write_emnist("bymerge", [5, 6])
    archive = Path(shutil.make_archive(tmp_path / "gzip", "zip", tmp_path, "gzip"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path / "cache")
        monkeypatch.setattr(images, "EMNIST_URL", f"http://127.0.0.1:{server.server_port}/gzip.zip")
        monkeypatch.setattr(images, "EMNIST_MD5", hashlib.md5(archive.read_bytes()).hexdigest())
        yield archive
        server.shutdown()


def test_a_good_download_is_cached(served_archive):
    assert load_emnist().train.labels.tolist() == [5, 6]
    served_archive.unlink()
    assert load_emnist().train.labels.tolist() == [5, 6]


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda file: file.write_bytes(file.read_bytes()[:-1]), "MD5"), (Path.unlink, "404")],
)
def test_a_bad_download_is_refused_and_never_cached(served_archive, tmp_path, damage, message):
    good = served_archive.read_bytes()
    damage(served_archive)
    with pytest.raises((ValueError, OSError), match=f"{message}.*--data_dir"):
        load_emnist()
    assert not any((tmp_path / "cache" / "brownne_hf").iterdir())
    served_archive.write_bytes(good)
    assert len(load_emnist().test) == 2
