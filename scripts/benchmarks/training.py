"""Training and prediction on real GLUE batches: ours beside three set-ups of transformers + peft.

    python scripts/benchmarks/training.py train --data_dir glue --tasks mrpc rte
    python scripts/benchmarks/training.py predict --data_dir glue

Other flags are those of `brownne train`, such as --model_name_or_path or --mixed_precision.

    default  fp32, each batch padded to its longest row
    bf16     the same under autocast
    tuned    frozen weights in bf16, batches grouped by length, fused AdamW
    floor    nothing but the frozen matrix products, on real tokens, at the rate of a large cached one

Ours is patched and the others are not. Each has its own process, and they take turns step by step. Speeds
are real tokens a second. Memory is the peak resident set, as Linux reports it; ours and default also take
the epoch's largest batch. With --mixed_precision no, all of them run in fp32.
"""

import argparse
import functools
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import transformers
from peft import get_peft_model
from transformers.trainer_pt_utils import get_length_grouped_indices

from brownne_hf.fast.projection import PackedProjection, Projection
from brownne_hf.text.data.examples import Examples
from brownne_hf.text.data.load import load_data
from brownne_hf.text.hardware import start_hardware
from brownne_hf.text.model.adapter import new_config
from brownne_hf.text.model.build import DEFAULT_MODEL, build_model
from brownne_hf.text.model.classifier import prepare_classifier
from brownne_hf.text.model.encoding import encode
from brownne_hf.text.options import TrainSettings
from brownne_hf.text.training.command import start_accelerator
from brownne_hf.text.training.learner import Learner
from brownne_hf.text.training.recipe import choose_recipe
from glue_tasks.cli import parse

Work = Callable[[int], int]
"""Does the k-th batch, and returns its real tokens."""


@dataclass
class Bench:
    settings: TrainSettings
    steps: int

    def __post_init__(self) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.name = self.settings.model_name_or_path or DEFAULT_MODEL
        self.hardware = start_hardware(self.settings)
        self.data = load_data(self.settings, self.settings.seed)
        self.labels: Any = self.data.train.labels
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.name)
        self.tokenizer.model_max_length = self.settings.max_length or 128
        self.encoded = encode(self.data.train, self.tokenizer)
        self.recipe = choose_recipe(self.settings, len(self.encoded), 1)[0]

    def load_stock(self, dtype: torch.dtype) -> Any:
        outputs = len(self.data.schema.label_names or "1")
        model_class = transformers.AutoModelForSequenceClassification
        return model_class.from_pretrained(self.name, num_labels=outputs, dtype=dtype).to(
            self.hardware.device
        )

    @functools.cached_property
    def classifier(self) -> Any:
        model = build_model(self.settings, self.data.schema, self.labels).model
        return prepare_classifier(model, self.hardware, self.settings)

    def ours(self) -> Work:
        accelerator = start_accelerator(self.hardware)
        learner = Learner(self.classifier, self.encoded, self.labels, self.recipe, self.settings, accelerator)
        return lambda step: learner.step(step).tokens

    def stock(self, kind: str) -> Work:
        device, tuned = self.hardware.device, kind == "tuned"
        model = self.load_stock(self.hardware.dtype if tuned else torch.float32)
        model = get_peft_model(model, new_config(model, self.settings)).train()
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        for weight in weights:
            weight.data = weight.data.float()
        optimizer = torch.optim.AdamW(weights, 4e-4, fused=tuned)
        rows_of = self.grouped_batches(self.steps).__getitem__ if tuned else self.recipe.rows_of
        lower = kind != "default" and self.hardware.dtype != torch.float32

        def work(step: int) -> int:
            rows = rows_of(step)
            with torch.autocast(device.type, torch.bfloat16, enabled=lower):
                labels = torch.from_numpy(self.labels[rows]).to(device)
                loss = model(**self.encoded.batch(rows, device), labels=labels).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()
            return int(self.encoded.lengths(rows).sum())

        return work

    def grouped_batches(self, count: int) -> list[np.ndarray]:
        """An even sample, from short to long, of the batches of Trainer's length-grouped sampler."""
        lengths, size = self.encoded.lengths(), self.recipe.batch_size
        order = get_length_grouped_indices(lengths.tolist(), size, generator=torch.Generator().manual_seed(0))
        batches = sorted(np.split(order, range(size, len(order), size)), key=lambda rows: lengths[rows].sum())
        return [batches[int((k + 0.5) / count * len(batches))] for k in range(count)]

    def largest_step(self, padded: bool) -> int:
        """The step of the first epoch that needs the most memory."""
        batches = [self.encoded.lengths(self.recipe.rows_of(k)) for k in range(self.recipe.steps_per_epoch)]
        return int(np.argmax([len(batch) * batch.max() if padded else batch.sum() for batch in batches]))

    def floor(self, passes: int) -> Work:
        """A token costs two operations a frozen weight in each pass. A sample product sets the rate."""
        dtype, device = self.hardware.dtype, self.hardware.device
        named = self.classifier.model.named_parameters()
        weights = sum(
            w.numel() for name, w in named if ".layer." in name and w.ndim == 2 and not w.requires_grad
        )
        packed = device.type == "cpu" and PackedProjection.is_available(dtype)
        product = (PackedProjection if packed else Projection)([torch.nn.Linear(1024, 1024)], dtype, device)
        x = torch.randn(2048, 1024).to(device, dtype)

        def work(_: int) -> int:
            for _ in range(20):
                out = product(x)
            out[0, 0].item()
            return round(20 * x.numel() * 1024 / (passes * weights))

        return work

    def our_prediction(self) -> Work:
        return self.predicting(lambda examples: self.classifier.logits(encode(examples, self.tokenizer)))

    def pipeline(self, dtype: torch.dtype) -> Work:
        pipeline = transformers.pipeline(
            "text-classification", self.load_stock(dtype), tokenizer=self.tokenizer
        )

        def predict(examples: Examples) -> None:
            rows = zip(*examples.texts, strict=True)
            inputs = [dict(zip(("text", "text_pair"), row, strict=False)) for row in rows]
            pipeline(inputs, batch_size=32, truncation=True)

        return self.predicting(predict)

    def predicting(self, predict: Callable[[Examples], object]) -> Work:
        """From texts to logits, 64 rows to a turn."""

        def work(step: int) -> int:
            rows = np.arange(64 * step, 64 * (step + 1))
            predict(self.data.train.take(rows))
            return int(self.encoded.lengths(rows).sum())

        return work


CONTENDERS: dict[str, dict[str, Callable[[Bench], Work]]] = {
    "train": {
        "ours": Bench.ours,
        "default": lambda bench: bench.stock("default"),
        "bf16": lambda bench: bench.stock("bf16"),
        "tuned": lambda bench: bench.stock("tuned"),
        "floor": lambda bench: bench.floor(passes=2),
    },
    "predict": {
        "ours": Bench.our_prediction,
        "pipeline": lambda bench: bench.pipeline(torch.float32),
        "pipeline in bf16": lambda bench: bench.pipeline(torch.bfloat16),
        "floor": lambda bench: bench.floor(passes=1),
    },
}


def contend(pipe: Any, job: str, name: str, settings: TrainSettings, steps: int) -> None:
    """One contender's process: warm up, take each step when told, and report the peak memory."""
    pipe.recv()
    bench = Bench(settings, steps)
    work = CONTENDERS[job][name](bench)
    # oneDNN generates code for each new shape. A long run has met them all; fp32 does not use it.
    for step in range(1 if name in ("default", "pipeline") else steps):
        work(step)
    pipe.send(None)
    for step in range(steps):
        pipe.recv()
        # A quick step is repeated, so that waking up and the machine's moods weigh alike on everyone.
        start, repeats = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < 1:
            tokens = work(step)
            repeats += 1
        pipe.send((tokens, seconds / repeats))
    pipe.recv()
    if job == "train" and name in ("ours", "default"):
        work(bench.largest_step(padded=name == "default"))
    pipe.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def race(job: str, settings: TrainSettings, steps: int) -> Iterator[str]:
    pipes = {}
    for name in CONTENDERS[job]:
        if not (settings.mixed_precision == "no" and "bf16" in name):
            pipes[name], theirs = multiprocessing.Pipe()
            multiprocessing.Process(
                target=contend, args=(theirs, job, name, settings, steps), daemon=True
            ).start()
            theirs.close()

    def turn() -> list[Any]:
        answers = []
        for pipe in pipes.values():
            time.sleep(0.05)  # The last contender's threads spin for a while.
            pipe.send(None)
            answers.append(pipe.recv())
        return answers

    turn()
    tokens, seconds = np.sum([turn() for _ in range(steps)], axis=0).T
    speeds, peaks = tokens / seconds, turn()
    for name, speed, peak in zip(pipes, speeds, peaks, strict=True):
        memory = "" if name == "floor" else f"{peak:6,.0f} MB (ours {peaks[0] / peak:.0%})"
        gain = speeds[0] / speed
        yield f"{settings.task_name:5} {name:17}{speed:6,.0f} tokens/s (ours {gain:5.2f}x) {memory}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=CONTENDERS)
    parser.add_argument("--tasks", nargs="+", default=["mrpc", "rte", "cola", "stsb", "qnli"])
    parser.add_argument("--steps", type=int, default=6)
    options, flags = parser.parse_known_args()
    for task in options.tasks:
        for line in race(options.job, replace(parse("train", flags), task_name=task), options.steps):
            print(line, flush=True)


if __name__ == "__main__":
    main()
