"""A run's progress as one file: the trainable weights, the optimiser's state and the history so far."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from brownne_hf.errors import UserError
from brownne_hf.text.runs.storage import FORMAT_VERSION, check_version
from brownne_hf.writing import replacing


@dataclass
class Progress:
    identity: dict[str, Any]
    """All that decides the weights. A run resumes only if it agrees with its checkpoint on these."""
    losses: list[float] = field(default_factory=list)
    """One for each step taken."""
    epochs: list[dict[str, Any]] = field(default_factory=list)
    timed_tokens: int = 0
    timed_seconds: float = 0.0

    @property
    def step(self) -> int:
        return len(self.losses)


def save_checkpoint(path: Path, tensors: dict[str, Tensor], progress: Progress) -> None:
    record = json.dumps({"format_version": FORMAT_VERSION, **asdict(progress)}).encode()
    tensors = {name: tensor.cpu() for name, tensor in tensors.items()}
    tensors["progress"] = torch.frombuffer(bytearray(record), dtype=torch.uint8)
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors | {"checksum": _checksum(tensors)}))


def load_checkpoint(path: Path, identity: dict[str, Any]) -> tuple[dict[str, Tensor], Progress]:
    remedy = f"To start the run again, use --config {path.with_name('settings.json')}."
    try:
        tensors = load(path.read_bytes())
        if tensors.pop("checksum") != _checksum(tensors):
            raise ValueError("its checksum does not match")
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise UserError(f"{path} is missing or damaged ({error}). {remedy}") from error
    record = json.loads(tensors.pop("progress").numpy().tobytes())
    check_version(record.pop("format_version"), path)
    progress = Progress(**record)
    for name, value in json.loads(json.dumps(identity)).items():
        if (stored := progress.identity.get(name, value)) != value:
            raise UserError(
                f"{path} was saved with {name} = {stored}, and now it is {value}. "
                f"A run resumes with the data and settings that it began with. {remedy}"
            )
    return tensors, progress


def _checksum(tensors: dict[str, Tensor]) -> Tensor:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].numpy().tobytes(), zlib.crc32(name.encode(), total))
    return torch.tensor(total)
