"""`brownne train`, top to bottom: settings -> examples -> batches -> model -> scores -> run folder."""

import logging
import zlib
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator
from accelerate.tracking import get_available_trackers

from brownne_hf.errors import UserError
from brownne_hf.text.data.examples import Data
from brownne_hf.text.data.load import load_data
from brownne_hf.text.hardware import Hardware, start_hardware
from brownne_hf.text.model.build import build_model, describe_patch
from brownne_hf.text.model.classifier import prepare_classifier
from brownne_hf.text.model.encoding import Encoded, count_cut_short, encode
from brownne_hf.text.model.head import output_layer
from brownne_hf.text.objectives.metrics import metric_names, predictions_of, score
from brownne_hf.text.options import ModelSettings, TrainSettings
from brownne_hf.text.runs import folder as run_folder
from brownne_hf.text.training.checkpoint import Progress, load_checkpoint
from brownne_hf.text.training.learner import Learner
from brownne_hf.text.training.loop import run_loop
from brownne_hf.text.training.recipe import Recipe, choose_recipe
from brownne_hf.text.training.results import Outcome, save_run

logger = logging.getLogger(__name__)

_CLASSES_SHOWN = 12


def train(settings: TrainSettings) -> run_folder.Run:
    """Train, or carry on a stopped run, and write the run folder."""
    settings.check()
    _check_trackers(settings.report_to)
    hardware = start_hardware(settings)
    hardware.on_main(lambda: run_folder.check_folder(settings))
    resumed = run_folder.folder_to_resume(name) if (name := settings.resume_from_checkpoint) else None
    if resumed is not None and (resumed / run_folder.RESULTS).exists():
        logger.info("The run in %s is already finished.", resumed)
        return run_folder.open_run(resumed)

    settings = settings.resolved()
    data = load_data(settings, settings.seed)
    names = metric_names(data.schema, settings.task_name, settings.metric_name)
    labels = data.train.labels
    assert labels is not None
    describe_data(data, labels)

    built = build_model(settings, data.schema, labels)
    describe_patch(built.settings)
    recipe, settings = choose_recipe(built.settings, len(data.train), hardware.world_size)
    classifier = prepare_classifier(
        built.model, hardware, settings, gradient_checkpointing=settings.gradient_checkpointing
    )
    splits = data.splits
    encoded = {split: encode(examples, built.tokenizer) for split, examples in splits.items()}
    cut = {split: count_cut_short(splits[split], encoded[split], built.tokenizer) for split in splits}
    logger.info(
        "Cut short at %d tokens: %s.", settings.max_length, ", ".join(f"{n:,} {s}" for s, n in cut.items())
    )
    logger.info("Model: %s on the %s; %s.", settings.model_name_or_path, classifier.path, hardware)
    logger.info("Recipe: epochs %.3g, steps %d, batch %d.", recipe.epochs, recipe.steps, recipe.batch_size)

    folder = resumed or hardware.on_main(lambda: run_folder.claim_folder(settings))
    accelerator = start_accelerator(hardware, settings.report_to, folder)
    targets = labels if data.schema.label_names else built.scale.inverse().apply(labels)
    learner = Learner(classifier, encoded["train"], targets, recipe, settings, accelerator)
    progress = Progress(_identity(settings, recipe, encoded["train"], labels))
    if resumed is not None:
        state, progress = load_checkpoint(folder / run_folder.CHECKPOINT, progress.identity)
        learner.restore(state)
        logger.info("Resuming after step %d.", progress.step)

    logits: dict[str, np.ndarray] = {}

    def predict(split: str) -> np.ndarray:
        return built.scale.apply(classifier.logits(encoded[split]))

    def validate() -> dict[str, float]:
        if (split := data.deciding) is None:
            return {}
        truth, logits[split] = data.validation[split].labels, predict(split)
        assert truth is not None
        return score(predictions_of(logits[split]), truth, names)

    plain = {name: str(value) for name, value in run_folder.repeatable(settings).items()}
    accelerator.init_trackers("brownne", plain)
    try:
        run_loop(learner, progress, validate, folder / run_folder.CHECKPOINT, settings.checkpointing_steps)
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()

    logits |= {split: predict(split) for split in splits if split != "train" and split not in logits}
    built.scale.fold_into(output_layer(built.model))
    outcome = Outcome(settings, data, names, recipe, progress, classifier, built.tokenizer, logits, cut)
    return hardware.on_main(lambda: save_run(folder, outcome))


def start_accelerator(hardware: Hardware, trackers: tuple[str, ...] = (), folder: Path | None = None) -> Any:
    # The classifier applies its own precision. Accelerate's is needed for fp16's loss scaler alone.
    accelerator = Accelerator(
        cpu=hardware.device.type == "cpu",
        mixed_precision="fp16" if hardware.precision == "fp16" else "no",
        log_with=list(trackers) or None,
        project_dir=None if folder is None else str(folder / "logs"),
    )
    kind = accelerator.distributed_type.value
    if kind != "NO" and not kind.startswith("MULTI_"):
        raise UserError(
            f"Accelerate is set up for {kind}. brownne trains data-parallel: run `accelerate config`."
        )
    # Accelerate divides each loss by this, and takes it from the launcher's environment if that has one.
    accelerator.gradient_accumulation_steps = 1
    return accelerator


def _check_trackers(names: tuple[str, ...]) -> None:
    # Accelerate would skip a missing one in silence.
    installed = [tracker.value for tracker in get_available_trackers()]
    for name in names:
        if name not in (*installed, "all"):
            raise UserError(
                f"--report_to {name}: no such tracker is installed "
                f"(found: {', '.join(installed) or 'none'}). Install one, as in `pip install tensorboard`."
            )


def describe_data(data: Data, labels: np.ndarray) -> None:
    for note in data.notes:
        logger.info("%s", note)
    logger.info("Rows: %s.", ", ".join(f"{len(rows):,} {split}" for split, rows in data.splits.items()))
    if (classes := data.schema.label_names) is None:
        logger.info("Regression on %s, from %g to %g.", data.schema.label_column, labels.min(), labels.max())
        return
    counts = np.bincount(labels, minlength=len(classes))
    shown = [
        f"{classes[index]} {counts[index]:,}" for index in np.argsort(-counts, kind="stable")[:_CLASSES_SHOWN]
    ]
    logger.info(
        "%d classes: %s%s", len(classes), ", ".join(shown), "." if len(shown) == len(classes) else ", ..."
    )


def _identity(
    settings: TrainSettings, recipe: Recipe, encoded: Encoded, labels: np.ndarray
) -> dict[str, Any]:
    optimiser = ("learning_rate", "lr_scheduler_type", "weight_decay", "max_grad_norm")
    flags = (*(field.name for field in fields(ModelSettings)), *optimiser)
    checksum = zlib.crc32(labels.tobytes(), zlib.crc32(encoded.columns["input_ids"].tobytes()))
    return {flag: getattr(settings, flag) for flag in flags} | asdict(recipe) | {"data checksum": checksum}
