"""`brownne export`: one merged checkpoint for stock transformers, checked against the patched model."""

import logging
import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from transformers.pytorch_utils import Conv1D

from brownne_hf.errors import UserError
from brownne_hf.plugin import fold_patch
from brownne_hf.text.data.delimited import read_delimited
from brownne_hf.text.data.examples import Examples
from brownne_hf.text.hardware import Hardware, start_hardware
from brownne_hf.text.model.classifier import Classifier, StockClassifier
from brownne_hf.text.model.encoding import encode
from brownne_hf.text.model.head import output_layer
from brownne_hf.text.options import HardwareSettings
from brownne_hf.text.runs.folder import CARD, Run, open_run
from brownne_hf.text.runs.storage import read_json, write_json
from glue_tasks.builtin import task_tables
from glue_tasks.shipping.export_card import export_card, swaps_activations
from glue_tasks.shipping.inference import load_model
from glue_tasks.shipping.settings import EXPORT_RECORD, ExportSettings
from glue_tasks.tasks import TASKS

logger = logging.getLogger("brownne_hf.commands")

_CHECK_ROWS = 32
_TOLERANCE = 0.01
# A larger scale is closer to ReLU; a smaller one leaves more room in fp16.
_SCALES = (256, 4096)
# Other texts than those checked may make larger values.
_FP16_ROOM = torch.finfo(torch.float16).max / 4


@dataclass(frozen=True)
class Check:
    """How a saved checkpoint, loaded by stock transformers in fp32, compares with the patched model."""

    scale: int
    rows: int
    difference: float
    """The largest, over all logits."""
    tolerance: float
    peak: float
    """The largest value that goes into or comes out of a linear layer."""

    @property
    def agrees(self) -> bool:
        return self.difference <= self.tolerance

    @property
    def fits_fp16(self) -> bool:
        return self.peak <= _FP16_ROOM


@dataclass(frozen=True)
class _Reference:
    examples: Examples
    logits: np.ndarray
    tolerance: float
    hardware: Hardware


def export(settings: ExportSettings) -> Check:
    """Write the checkpoint, or nothing at all if it does not predict as the run does."""
    settings.check()
    run = open_run(settings.run_dir)
    target = Path(settings.output_dir).expanduser().resolve()
    if target == Path(run.results["settings"]["model_name_or_path"]).resolve():
        raise UserError(f"--output_dir {target} holds the model that this run was trained on. Name another.")
    target.parent.mkdir(parents=True, exist_ok=True)
    hardware = start_hardware(HardwareSettings(mixed_precision="no", threads=settings.threads, use_cpu=True))
    reference = _reference(run, hardware)

    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
        check = _write_best(run, Path(scratch), reference, settings.scale)
        folder = Path(scratch, str(check.scale))
        (folder / CARD).write_text(export_card(run, fits_fp16=check.fits_fp16), encoding="utf-8")
        files = sorted(path.name for path in folder.iterdir())
        write_json(folder / EXPORT_RECORD, {**asdict(check), "fits_fp16": check.fits_fp16, "files": files})
        settings.check()
        _move(folder, target)

    if check.scale > 1:
        logger.info("ReLU is folded into the weights, at scale %d.", check.scale)
    logger.info(
        "On %d rows, stock transformers is within %.2g of the run's logits.", check.rows, check.difference
    )
    if not check.fits_fp16:
        logger.warning(
            "Values reach %.3g, too near fp16's limit. Load it in fp32 (the default) or bf16.", check.peak
        )
    logger.info("Saved in %s", settings.output_dir)
    return check


def _write_best(run: Run, scratch: Path, reference: _Reference, asked: int | None) -> Check:
    """Find the first scale that agrees. If its values overflow fp16, try once with one small enough."""
    for scale in ((asked,) if asked else _SCALES) if swaps_activations(run) else (1,):
        check = _write(run, scratch, reference, scale)
        if check.agrees:
            break
    else:
        raise UserError(
            f"Nothing was exported: the merged logits differ from the run's by {check.difference:.2g}, "
            f"and the limit is {check.tolerance:.2g}. Try a larger --scale, train with --base keep, "
            "or load the run with brownne_hf.from_pretrained."
        )
    if asked or check.fits_fp16:
        return check
    smaller = scale >> math.ceil(math.log2(check.peak / _FP16_ROOM))
    second = _write(run, scratch, reference, smaller) if smaller > 1 else check
    return second if second.agrees and second.fits_fp16 else check


def _write(run: Run, scratch: Path, reference: _Reference, scale: int) -> Check:
    folder = scratch / str(scale)
    _save_merged(run, folder, reference.examples, scale)
    # As its users will load it: from the files, with no keywords.
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    with _watching_linear_layers(model) as peaks:
        logits = _logits(model, AutoTokenizer.from_pretrained(folder), reference.examples, reference.hardware)
    difference = float(np.abs(logits - reference.logits).max())
    return Check(scale, len(logits), difference, reference.tolerance, max(peaks))


def _save_merged(run: Run, folder: Path, examples: Examples, scale: int) -> None:
    adapted, tokenizer = load_model(run)
    try:
        model = adapted.merge_and_unload(safe_merge=True)
        # Where nothing was swapped this only removes the patch, whatever the scale.
        fold_patch(model, encode(examples, tokenizer).batch(np.arange(1), model.device), max(scale, 2))
    except ValueError as error:
        raise UserError(f"Nothing was exported: {error}") from error
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    # safetensors makes its files readable by their owner alone, and a server seldom runs as that user.
    for weights in folder.glob("*.safetensors"):
        shutil.copymode(folder / "config.json", weights)


def _reference(run: Run, hardware: Hardware) -> _Reference:
    examples = _check_rows(run)
    model, tokenizer = load_model(run)
    logits = _logits(model, tokenizer, examples, hardware)
    tolerance = _TOLERANCE
    if run.schema.label_names is None:
        # Scores come in any unit. The last layer's weights carry it even where these rows all score alike.
        unit = max(float(logits.std()), float(output_layer(model).weight.detach().norm()))
        tolerance = _TOLERANCE * unit + 1e-6 * float(np.abs(logits).max())
    return _Reference(examples, logits, tolerance, hardware)


def _check_rows(run: Run) -> Examples:
    """Some of the run's validation texts; after a fit on all rows there are none, and the demo's stand in."""
    width = len(run.schema.text_columns)
    if saved := sorted(run.folder.glob("validation*_predictions.csv")):
        rows = [cells[:width] for _, cells in islice(read_delimited(saved[0]).rows(), _CHECK_ROWS)]
    else:
        demo = task_tables(TASKS["demo"], ["validation"], None)["validation"]
        texts = [cells[0] for _, cells in demo.rows()]
        rows = [texts[row : row + width] for row in range(_CHECK_ROWS)]
    return Examples(tuple(map(list, zip(*rows, strict=True))), None)


def _logits(model: Any, tokenizer: Any, examples: Examples, hardware: Hardware) -> np.ndarray:
    classifier = Classifier(model, StockClassifier(model, torch.float32), "stock path", hardware, _CHECK_ROWS)
    return classifier.logits(encode(examples, tokenizer))


@contextmanager
def _watching_linear_layers(model: Any) -> Iterator[list[float]]:
    peaks: list[float] = []

    def watch(_: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        peaks.extend(float(values.abs().max()) for values in (inputs[0], output) if values.numel())

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, torch.nn.Linear | torch.nn.Conv1d | Conv1D):
                hooks.enter_context(module.register_forward_hook(watch))
        yield peaks


def _move(folder: Path, target: Path) -> None:
    """A new folder appears whole. In one that exists, only an earlier export's files are replaced."""
    if not target.exists():
        folder.rename(target)
        return
    earlier = read_json(target / EXPORT_RECORD).get("files", []) if (target / EXPORT_RECORD).exists() else []
    for path in list(target.iterdir()):
        if path.name in earlier:
            path.unlink()
    # No loader accepts the folder without its config, so half of a move is never mistaken for a model.
    for path in sorted(
        folder.iterdir(), key=lambda path: (path.name == "config.json", path.name != EXPORT_RECORD)
    ):
        path.replace(target / path.name)
