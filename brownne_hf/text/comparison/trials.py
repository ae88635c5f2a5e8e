"""Runs a study's trials on one loaded model, each through the `fit` that training runs."""

import contextlib
import functools
import time
from dataclasses import replace
from typing import Any

import numpy as np

from brownne_hf.errors import UserError
from brownne_hf.plugin.patched import PatchedActivation
from brownne_hf.study.arms import BASELINE, Candidate
from brownne_hf.study.design import Trial
from brownne_hf.text.data.examples import Examples
from brownne_hf.text.model.dropout import DropoutDial
from brownne_hf.text.model.encoding import Encoded, encode
from brownne_hf.text.model.trainee import apply_patch
from brownne_hf.text.plan import Plan
from brownne_hf.text.train import Job
from brownne_hf.text.training.checkpoint import Progress
from brownne_hf.text.training.fit import Diverged, Reporting, fit
from brownne_hf.text.training.schedule import Schedule

_TIMED_STEPS = 5


def options_of(candidate: Candidate) -> dict[str, Any]:
    """Its patch and its dropout, as training's options."""
    patch = {"layers": candidate.layers, "base": candidate.base, "alpha": candidate.alpha}
    options: dict[str, Any] = patch if candidate.layers else {"layers": ("none",)}
    options |= {"brownian_n": candidate.n} if candidate.alpha else {}
    return options | ({"dropout": candidate.value} if candidate.control == "dropout" else {})


def scaled(full: Schedule, share: float, rows: int) -> Schedule:
    """`share` of the same epochs, over `rows` rows. A shorter run has the whole schedule, compressed."""
    share *= replace(full, rows=rows).steps_per_epoch / full.steps_per_epoch
    steps, warmup_steps = max(1, round(share * full.steps)), round(share * full.warmup_steps)
    return replace(full, rows=rows, steps=steps, warmup_steps=warmup_steps)


class Trials:
    """`examples` are all the study's rows, and `job` is the baseline's training."""

    def __init__(self, job: Job, examples: Examples) -> None:
        self.job, self.examples, self.network = job, examples, job.trainee.network
        self.dropout: DropoutDial | None = None
        with contextlib.suppress(UserError):  # The model has no rate to turn.
            self.dropout = DropoutDial(self.network.bare)

    def predict(self, trial: Trial) -> np.ndarray | None:
        """The head's outputs."""
        schedule = replace(
            scaled(self.job.plan.schedule, trial.share, len(trial.split.train)), seed=trial.seed
        )
        if self.dropout:
            self.dropout.turn_to(trial.candidate.get("dropout"))
        try:
            self._fit(replace(self._plan(trial.candidate), schedule=schedule), trial.split.train)
        except Diverged:
            return None
        return self.network.outputs(self._encode(trial.split.scored))

    def seconds(self, trial: Trial) -> float:
        a_step, a_scored_row = self._pace
        rows = len(trial.split.train)
        scored = len(trial.split.scored) + rows * (self.job.plan.head_start == "probe")
        return scaled(self.job.plan.schedule, trial.share, rows).steps * a_step + scored * a_scored_row

    def patch(self, candidate: Candidate) -> bool:
        """Raises UserError for a patch that the model cannot take. Returns whether it swaps an activation."""
        apply_patch(self.network.bare, self._plan(candidate))
        return any(isinstance(m, PatchedActivation) and m.swapped for m in self.network.bare.modules())

    def _plan(self, candidate: Candidate) -> Plan:
        return replace(self.job.plan, **options_of(candidate))

    def _fit(self, plan: Plan, rows: np.ndarray) -> Progress:
        assert self.examples.labels is not None
        given = self._encode(rows), self.examples.labels[rows], Reporting(bar=False)
        return fit(self.job.trainee, plan, *given, parts=self.job.options.gradient_accumulation_steps)

    def _encode(self, rows: np.ndarray) -> Encoded:
        return encode(self.examples.take(rows), self.network.tokenizer)

    @functools.cached_property
    def _pace(self) -> tuple[float, float]:
        """Seconds to take a step, and to score a row."""
        full = self.job.plan.schedule
        rows = np.random.default_rng(0).permutation(full.rows)[: _TIMED_STEPS * full.batch_size]
        schedule = replace(full, rows=len(rows), steps=_TIMED_STEPS)
        plan = replace(self._plan(BASELINE), head_start="random", learning_rate=0.0, schedule=schedule)
        a_step = self._fit(plan, rows).timed_seconds / (_TIMED_STEPS - 1)  # The first is not timed.
        began = time.perf_counter()
        self.network.outputs(self._encode(rows))
        return a_step, (time.perf_counter() - began) / len(rows)
