"""Checks that a model computes what a Trainer checkpoint was trained with, before it takes its weights."""

from pathlib import Path

from torch import nn

from .describe import patches_of
from .files import ADAPTER_CONFIG, CONFIG, read_config
from .pooled import pooling_of
from .record import WEIGHTS_FIELD
from .tree import unwrap


def check_resumable(model: nn.Module, checkpoint: Path) -> None:
    """The noise may change on the way. A swap to ReLU or a pooling that the weights have learned may not."""
    file = next(
        (checkpoint / name for name in (ADAPTER_CONFIG, CONFIG) if (checkpoint / name).is_file()), None
    )
    record = read_config(file)[1] if file else None
    if record is None or not record.masked.keys() & {"peft_type", WEIGHTS_FIELD}:
        return
    saved = {entry.name for entry in record.activations if entry.base == "relu"}
    present = {name for name, patch in patches_of(model).items() if patch.base_name == "relu"}
    lacks = [f"the ReLU at {name}" for name in sorted(saved - present)]
    if record.pooling not in (None, pooling_of(unwrap(model)[0])):
        lacks.append(f"{record.pooling} pooling")
    if lacks:
        raise ValueError(
            f"{checkpoint} was trained with {lacks[0]}, which the model to resume lacks. Patch it as before, "
            "or load the checkpoint with brownne_hf.from_pretrained."
        )
