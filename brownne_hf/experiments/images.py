"""Labelled images for the MLP: scikit-learn's digits, and EMNIST from a folder or from NIST."""

import gzip
import hashlib
import http.client
import math
import struct
import tempfile
import urllib.request
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

EMNIST_URL = "https://biometrics.nist.gov/cs_links/EMNIST/gzip.zip"
EMNIST_MD5 = "58c8d27c78d21e728a6bc7b3cc06412e"

EmnistSplit = Literal["bymerge", "byclass", "balanced", "letters", "digits", "mnist"]
_LABELS: dict[EmnistSplit, range] = {
    "bymerge": range(47),
    "byclass": range(62),
    "balanced": range(47),
    "letters": range(1, 27),
    "digits": range(10),
    "mnist": range(10),
}


@dataclass(frozen=True)
class Images:
    """Upright pixels `(m, height, width)` as bytes, and labels from zero."""

    pixels: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> "Images":
        return Images(self.pixels[rows], self.labels[rows])


@dataclass(frozen=True)
class ImageData:
    name: str
    classes: int
    train: Images
    test: Images


def load_digits() -> ImageData:
    """1,797 images of 8 x 8 pixels. A fixed random quarter is the test set."""
    from sklearn import datasets  # A second to import, which the other commands need not pay.

    digits = datasets.load_digits()
    images = Images(
        torch.from_numpy(digits.images * 255 / 16).round().byte(), torch.from_numpy(digits.target).long()
    )
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    held_out = len(images) // 4
    return ImageData("digits", 10, images[order[held_out:]], images[order[:held_out]])


def load_emnist(folder: Path | None = None, split: EmnistSplit | None = None) -> ImageData:
    """Read NIST's four `.gz` files of a split from `folder`, or from the official archive if that is None.

    By default the split is the first that is there, in the order of `EmnistSplit`.
    """
    if folder is not None:
        return _read_split(folder, split)
    archive = Path(torch.hub.get_dir(), "brownne_hf", "emnist.zip")
    if not archive.exists():
        download(EMNIST_URL, EMNIST_MD5, archive)
    try:
        with zipfile.ZipFile(archive) as opened:
            return _read_split(zipfile.Path(opened, "gzip/"), split)
    except zipfile.BadZipFile as error:
        raise ValueError(
            f"{archive} is damaged ({error}): delete it, and it will be downloaded again."
        ) from error


def download(url: str, md5: str, target: Path) -> None:
    """Fetch `url` to `target`, which appears only once the whole file has passed its checksum."""
    target.parent.mkdir(parents=True, exist_ok=True)
    remedy = "Try again, or unzip EMNIST's gzip.zip yourself and pass its folder as --data_dir."
    digest = hashlib.md5(usedforsecurity=False)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        partial = Path(scratch, target.name)
        request = urllib.request.Request(url, headers={"User-Agent": "brownne-hf"})
        try:
            with (
                urllib.request.urlopen(request, timeout=60) as response,
                partial.open("wb") as file,
                tqdm(desc="download", total=response.length, unit="B", unit_scale=True) as progress,
            ):
                while block := response.read(2**20):
                    digest.update(block)
                    progress.update(file.write(block))
        except (OSError, http.client.HTTPException) as error:
            raise OSError(f"Could not download {url} ({error}). {remedy}") from error
        if digest.hexdigest() != md5:
            raise ValueError(
                f"{url} arrived with MD5 {digest.hexdigest()}, not {md5}, and was discarded. {remedy}"
            )
        partial.replace(target)


def _read_split(folder: Path | zipfile.Path, split: EmnistSplit | None) -> ImageData:
    if split is None:
        present = (
            name for name in _LABELS if (folder / f"emnist-{name}-train-images-idx3-ubyte.gz").exists()
        )
        split = next(present, "bymerge")
    known, parts = _LABELS[split], []
    for part in ("train", "test"):
        name = f"emnist-{split}-{part}"
        pixels = _read_idx(folder / f"{name}-images-idx3-ubyte.gz", 3)
        labels = _read_idx(folder / f"{name}-labels-idx1-ubyte.gz", 1).astype(np.int64)
        if pixels.shape != (len(labels), 28, 28) or not np.isin(labels, known).all():
            raise ValueError(
                f"{name} in {folder} has images of shape {pixels.shape} and {len(labels)} labels from "
                f"{labels.min()} to {labels.max()}. Each 28 x 28 image needs one, "
                f"from {known[0]} to {known[-1]}."
            )
        # NIST stores each image transposed.
        upright = pixels.transpose(0, 2, 1).copy()
        parts.append(Images(torch.from_numpy(upright), torch.from_numpy(labels - known.start)))
    return ImageData(f"emnist-{split}", len(known), *parts)


def _read_idx(file: Path | zipfile.Path, dimensions: int) -> np.ndarray:
    if not file.exists():
        raise FileNotFoundError(
            f"{file} is missing: --data_dir must hold the .gz files from EMNIST's gzip.zip."
        )
    header = struct.Struct(f">{1 + dimensions}I")
    try:
        content = gzip.decompress(file.read_bytes())
        magic, *shape = header.unpack_from(content)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error) as error:
        raise ValueError(f"{file} is damaged ({error}): fetch it again.") from error
    if magic != 0x800 + dimensions or not 0 < math.prod(shape) == len(content) - header.size:
        raise ValueError(f"{file} is not a whole idx{dimensions} file of bytes: fetch it again.")
    return np.frombuffer(content, np.uint8, offset=header.size).reshape(shape)
