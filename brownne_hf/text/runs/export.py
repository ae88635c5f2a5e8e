"""One merged checkpoint for stock transformers, checked against the run's own model."""

import functools
import logging
import math
from collections.abc import Callable, Iterator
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
from brownne_hf.plugin import fold_patch, fold_pooling, pools_by_mean
from brownne_hf.text.data.examples import Examples
from brownne_hf.text.data.files import open_table
from brownne_hf.text.data.options import FileOptions
from brownne_hf.text.hardware import Hardware, choose_hardware
from brownne_hf.text.model.encoding import encode
from brownne_hf.text.model.head import output_layer
from brownne_hf.text.model.network import Network
from brownne_hf.text.model.tokenizer import save_tokenizer
from brownne_hf.text.options import HardwareOptions
from brownne_hf.text.runs.card import export_card
from brownne_hf.text.runs.folder import CARD, Run, predictions_file
from brownne_hf.text.runs.trained import load_run
from brownne_hf.writing import OutputFolder

logger = logging.getLogger(__name__)

_CHECK_ROWS = 32
_TOLERANCE = 0.01
# A larger scale is closer to ReLU; a smaller one leaves more room in fp16.
_SCALES = (256, 4096)
# Other texts than those checked may make larger values.
_FP16_ROOM = torch.finfo(torch.float16).max / 4

_NO_FP16 = "**Do not load it as fp16**, in which its values can overflow. bf16 has the range."
_FOLDED = (
    "Some feed-forward weights are rescaled so that the stock activation computes ReLU. **Do not quantise it "
    "to int8** without checking its answers: with one scale for a whole matrix, most of those weights can "
    "round to zero. A run that keeps the model's activation has no such weights."
)
_POOLED = "Its head reads the mean of the tokens, which in most model families takes one added layer."
_TRAIN_FURTHER = "To train further, start from the run's adapter, not from this checkpoint."


@dataclass(frozen=True)
class Check:
    """How a saved checkpoint, loaded by stock transformers in fp32, compares with the run's model."""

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


def export(
    run: Run,
    output: OutputFolder,
    *,
    base: str | None = None,
    scale: int | None = None,
    threads: int | None = None,
) -> Check:
    """Write the checkpoint, or nothing at all if it does not predict as the run does."""
    output.check()
    hardware = choose_hardware(
        HardwareOptions(mixed_precision="no", threads=threads, use_cpu=True, stock_path=True)
    )
    swapped = any(one["base"] == "relu" and one["original"].lower() != "relu" for one in run.results["patch"])
    load = functools.partial(load_run, run, hardware, base)
    with hardware.in_use(), output.writing() as (folder, record):
        trained = load()
        reference, pooled = _reference(run, trained.network), pools_by_mean(trained.network.bare)

        def write(scale: int) -> Check:
            _save_merged(load().network, reference.examples, scale, folder)
            return _check_saved(folder, reference, scale, hardware)

        check = _best(write, ((scale,) if scale else _SCALES) if swapped else (1,), may_shrink=scale is None)
        cautions = [_NO_FP16] * (not check.fits_fp16) + [_FOLDED] * swapped
        notes = [*cautions, *[_POOLED] * pooled, *[_TRAIN_FURTHER] * (swapped or pooled)]
        (folder / CARD).write_text(export_card(trained.results, run.schema, notes), encoding="utf-8")
        record |= asdict(check) | {"fits_fp16": check.fits_fp16}

    logger.info(
        "On %d rows, stock transformers is within %.2g of the run's logits.", check.rows, check.difference
    )
    for caution in (*cautions, *trained.results.get("warnings", ())):
        logger.warning("%s", caution.replace("**", ""))
    return check


def _best(write: Callable[[int], Check], scales: tuple[int, ...], *, may_shrink: bool) -> Check:
    """Leave the first scale that agrees written. If its values overflow fp16, try one small enough."""
    for scale in scales:
        if (check := write(scale)).agrees:
            break
    else:
        raise UserError(
            f"Nothing was exported: the merged logits differ from the run's by {check.difference:.2g}, "
            f"and the limit is {check.tolerance:.2g}. Try a larger `scale`, train with `base='keep'` and "
            "`pooling='model'`, or load the run with brownne_hf.from_pretrained."
        )
    if check.fits_fp16 or not may_shrink:
        return check
    if (smaller := scale >> math.ceil(math.log2(check.peak / _FP16_ROOM))) < 2:
        return check
    second = write(smaller)
    return second if second.agrees and second.fits_fp16 else write(scale)


def _save_merged(network: Network, examples: Examples, scale: int, folder: Path) -> None:
    try:
        model = network.model.merge_and_unload(safe_merge=True)
        # Where nothing was swapped this only removes the patch, whatever the scale.
        fold_patch(model, encode(examples, network.tokenizer).batch(np.arange(1)), max(scale, 2))
        fold_pooling(model)
    except ValueError as error:
        raise UserError(f"Nothing was exported: {error}") from error
    model.save_pretrained(folder)
    save_tokenizer(network.tokenizer, folder)


def _check_saved(folder: Path, reference: _Reference, scale: int, hardware: Hardware) -> Check:
    # As its users will load it: from the files, with no keyword that changes what it computes.
    model = AutoModelForSequenceClassification.from_pretrained(folder, use_kernels=False)
    stock = Network(model, AutoTokenizer.from_pretrained(folder), hardware)
    with _watching_linear_layers(model) as peaks:
        logits = stock.outputs(encode(reference.examples, stock.tokenizer))
    difference = float(np.abs(logits - reference.logits).max())
    return Check(scale, len(logits), difference, reference.tolerance, max(peaks))


def _reference(run: Run, network: Network) -> _Reference:
    examples = _check_rows(run, network.tokenizer)
    logits, tolerance = network.outputs(encode(examples, network.tokenizer)), _TOLERANCE
    if run.schema.objective.classes is None:
        # Scores come in any unit. The last layer's weights carry it even where these rows all score alike.
        unit = max(float(logits.std()), float(output_layer(network.model).weight.detach().norm()))
        tolerance = _TOLERANCE * unit + 1e-6 * float(np.abs(logits).max())
    return _Reference(examples, logits, tolerance)


def _check_rows(run: Run, tokenizer: Any) -> Examples:
    """Some of the texts that the run scored. If it kept none, words from its vocabulary stand in."""
    width = len(run.schema.text_columns)
    if saved := sorted(run.folder.glob(predictions_file("*")), reverse=True):
        table = open_table(saved[0], FileOptions())
        rows = [cells[:width] for _, cells in islice(table.rows(), _CHECK_ROWS)]
    else:
        drawn = np.random.default_rng(0).integers(
            min(len(tokenizer), 5000), size=(_CHECK_ROWS, width, _CHECK_ROWS)
        )
        rows = [
            tokenizer.batch_decode(ids[:, : row + 1], skip_special_tokens=True)
            for row, ids in enumerate(drawn)
        ]
    return Examples(tuple(map(list, zip(*rows, strict=True))), None)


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
