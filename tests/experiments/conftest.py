import gzip
import struct

import numpy as np
import pytest


@pytest.fixture
def write_emnist(tmp_path):
    """Writes a split in NIST's layout. As stored, image i has its first row lit at brightness i + 1."""

    def write(split, labels):
        folder = tmp_path / "gzip"
        folder.mkdir(exist_ok=True)
        pixels = np.zeros((len(labels), 28, 28), np.uint8)
        pixels[:, 0, :] = np.arange(1, len(labels) + 1)[:, None]
        for part in ("train", "test"):
            for kind, array in (("images-idx3", pixels), ("labels-idx1", np.array(labels, np.uint8))):
                header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
                (folder / f"emnist-{split}-{part}-{kind}-ubyte.gz").write_bytes(
                    gzip.compress(header + array.tobytes())
                )
        return folder

    return write
