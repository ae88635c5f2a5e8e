"""Runs a study's trials on one loaded model, each as `brownne train` would run it."""

import math
import time
from dataclasses import replace
from functools import cached_property

import numpy as np
from tqdm.auto import trange

import brownne_hf
from brownne_hf.study import Setting, Trial
from brownne_hf.text.data.examples import Examples
from brownne_hf.text.hardware import Hardware
from brownne_hf.text.model.build import Built, patch_model
from brownne_hf.text.model.classifier import prepare_classifier
from brownne_hf.text.model.encoding import Encoded, encode
from brownne_hf.text.options import TrainSettings
from brownne_hf.text.training.command import start_accelerator
from brownne_hf.text.training.learner import Learner
from brownne_hf.text.training.recipe import Recipe
from glue_tasks.compare.dropout import DropoutDial

_TIMED_STEPS = 4


def with_setting(settings: TrainSettings, setting: Setting) -> TrainSettings:
    if setting.dropout is not None:
        settings = replace(settings, dropout=setting.dropout)
    if not setting.layers:
        return replace(settings, layers=("none",))
    settings = replace(settings, layers=setting.layers, base=setting.base, alpha=setting.alpha)
    return replace(settings, brownian_n=setting.n) if setting.alpha else settings


class Trials:
    """`examples` are all the study's rows. `recipe` is that of `brownne train` on the same flags."""

    def __init__(self, built: Built, examples: Examples, recipe: Recipe, hardware: Hardware) -> None:
        self.built, self.examples, self.recipe, self.hardware = built, examples, recipe, hardware
        self.dropout = DropoutDial(built.model.get_base_model())
        self.classifier = prepare_classifier(
            built.model,
            hardware,
            built.settings,
            gradient_checkpointing=built.settings.gradient_checkpointing,
        )
        self.start = [(w, w.detach().clone()) for w in built.model.parameters() if w.requires_grad]

    def predict(self, trial: Trial) -> np.ndarray | None:
        """The logits."""
        learner = self.begin(trial)
        for index in trange(learner.recipe.steps, unit="step", leave=False, disable=None):
            if learner.step(index).diverged:
                return None
        return self.logits(trial.split.scored)

    def begin(self, trial: Trial) -> Learner:
        """Put the model back to its start, under the trial's setting and seed."""
        self.apply(trial.setting)
        for weight, start in self.start:
            weight.data.copy_(start)
        self.built.draw_weights(trial.seed)
        return self._learner(trial.split.train, self._recipe_of(trial))

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return self.built.scale.apply(self.classifier.logits(self._encode(rows)))

    def seconds(self, trial: Trial) -> float:
        """From the pace of a few steps."""
        trained, scored = self._pace
        recipe = self._recipe_of(trial)
        return recipe.epochs * recipe.rows * trained + len(trial.split.scored) * scored

    def apply(self, setting: Setting) -> None:
        """Give the model the setting's patch and dropout."""
        model = brownne_hf.unpatch(self.built.model.get_base_model())
        patch_model(model, with_setting(self.built.settings, setting))
        self.dropout.turn_to(setting.dropout)

    def _learner(self, rows: np.ndarray, recipe: Recipe) -> Learner:
        assert self.examples.labels is not None
        labels = self.examples.labels[rows]
        targets = self.built.scale.inverse().apply(labels) if labels.dtype.kind == "f" else labels
        accelerator = start_accelerator(self.hardware)
        return Learner(self.classifier, self._encode(rows), targets, recipe, self.built.settings, accelerator)

    def _recipe_of(self, trial: Trial) -> Recipe:
        """The same epochs over the trial's rows. A short trial has the whole schedule, compressed."""
        full = self.recipe
        recipe = replace(full, rows=len(trial.split.train), seed=trial.seed)
        share = trial.share * recipe.steps_per_epoch / full.steps_per_epoch
        return replace(
            recipe, steps=max(1, round(share * full.steps)), warmup_steps=round(share * full.warmup_steps)
        )

    def _encode(self, rows: np.ndarray) -> Encoded:
        return encode(self.examples.take(rows), self.built.tokenizer)

    @cached_property
    def _pace(self) -> tuple[float, float]:
        """Seconds to train on a row, and to score one."""
        size = min(self.recipe.rows, _TIMED_STEPS * self.recipe.batch_size)
        rows = np.random.default_rng(0).choice(self.recipe.rows, size, replace=False)
        steps = math.ceil(size / self.recipe.batch_size)
        self.apply(Setting())
        learner = self._learner(rows, replace(self.recipe, rows=size, steps=steps))
        learner.step(0)  # Loads and compiles kernels.
        began = time.perf_counter()
        for index in range(steps):
            learner.step(index)
        trained = time.perf_counter()
        self.classifier.logits(learner.encoded)
        return (trained - began) / size, (time.perf_counter() - trained) / size
