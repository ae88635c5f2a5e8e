"""What the patch costs: a LoRA training step's time and peak memory, the call to `patch`, and the import.

    python scripts/benchmarks/patch.py FacebookAI/roberta-base

One model takes every step, and is patched and unpatched between them in shuffled order. A time is the
median of each round's ratio to its unpatched step, with a 95% bootstrap interval. The "control" row is a
second unpatched step, and shows how much of a difference is chance.
"""

import argparse
import itertools
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from scipy.stats import bootstrap
from transformers import AutoModelForSequenceClassification

import brownne_hf
from brownne_hf.plugin import count_layers

VARIANTS: dict[str, Any] = {"unpatched": None, "control": None, "relu": "relu", "keep": "keep"}
IMPORT = "import time, torch; t = time.perf_counter(); import brownne_hf; print(time.perf_counter() - t)"


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def peak_megabytes(call: Callable[[], object]) -> float:
    """The most memory that tensors made during the call hold at one time. Weights are not counted."""
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events)) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--batch_size", type=int, default=4)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--bf16", action="store_true", help="run the steps under autocast")
    options = parser.parse_args()

    model = AutoModelForSequenceClassification.from_pretrained(
        options.model, dtype=torch.float32, pad_token_id=1
    )
    layers = [count_layers(model) * layer // 12 for layer in (7, 10)]
    print(f"first call to patch: {1000 * seconds(lambda: brownne_hf.patch(model, layers)):.0f} ms")
    model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS")).train()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=1e-5)
    ids = torch.randint(5, 1000, (options.batch_size, options.length))

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=options.bf16):
            loss = model(input_ids=ids, labels=ids[:, 0] % 2).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def switch(variant: str) -> None:
        brownne_hf.unpatch(model)
        if VARIANTS[variant]:
            brownne_hf.patch(model, layers, base=VARIANTS[variant])

    memory = {}
    for variant in VARIANTS:
        switch(variant)
        step()
        memory[variant] = peak_megabytes(step)
    times: dict[str, list[float]] = {variant: [] for variant in VARIANTS}
    order = random.Random(0)
    for _ in range(options.rounds):
        for variant in order.sample(list(VARIANTS), len(VARIANTS)):
            switch(variant)
            times[variant].append(seconds(step))

    print(f"layers {layers}, {torch.get_num_threads()} threads")
    print(f"unpatched  {statistics.median(times['unpatched']):.3f} s, {memory['unpatched']:.0f} MB")
    for variant in list(VARIANTS)[1:]:
        change = np.divide(times[variant], times["unpatched"]) - 1
        low, high = bootstrap((change,), np.median, method="percentile", rng=0).confidence_interval
        growth = memory[variant] / memory["unpatched"] - 1
        print(f"{variant:10} time {np.median(change):+.1%} ({low:+.1%} to {high:+.1%}), memory {growth:+.1%}")
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(3)]
    print(f"import brownne_hf after torch: {1000 * statistics.median(imports):.0f} ms")


if __name__ == "__main__":
    main()
