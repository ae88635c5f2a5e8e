"""The flags of `brownne compare`. Nothing heavy is imported, so that --help and flag errors are quick."""

from dataclasses import dataclass
from typing import Any

from brownne_hf.text.comparison.options import SEARCHED, CompareOptions
from glue_tasks.settings import Configured, TaskOptions


@dataclass(kw_only=True, eq=False)
class CompareSettings(Configured, CompareOptions, TaskOptions):
    """Find out whether Brownian noise helps on your data, and at which setting."""

    @classmethod
    def from_file(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """A run's patch is left to the search. In a file that was written by hand, it counts."""
        of_a_run = "checkpointing_steps" in stored
        dropped = (*SEARCHED, "train_on_all", "output_dir") if of_a_run else ()
        return {name: value for name, value in stored.items() if name not in dropped}
