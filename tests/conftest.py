import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# The tests' tensors are small, and pytest's workers already share the cores.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["OMP_WAIT_POLICY"] = "passive"
# Runs note their folders there.
_ASSETS = tempfile.TemporaryDirectory()
os.environ["HF_ASSETS_CACHE"] = _ASSETS.name

pytest_plugins = ["tests.tiny"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs real GLUE and EMNIST files in ../shared/data")
    return folder
