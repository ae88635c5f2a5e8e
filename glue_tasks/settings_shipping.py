"""The flags of `brownne predict` and `brownne export`. Standard library and tyro only."""

from dataclasses import dataclass

from tyro.conf import Positional

from glue_tasks.data.settings import FileSettings
from glue_tasks.settings import HardwareSettings


@dataclass(frozen=True, kw_only=True)
class PredictSettings(HardwareSettings, FileSettings):
    """Label a file with a trained run."""

    run_dir: Positional[str]
    """The folder that brownne train wrote."""

    def check(self) -> None:
        self.check_hardware()


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    """Write a run as one checkpoint that stock transformers loads."""

    run_dir: Positional[str]
    """The folder that brownne train wrote."""
