"""Patch a tiny random model of every architecture in transformers, check the result, and write the table.

    python scripts/experiments/sweep_architectures.py --results sweep.jsonl --table docs/architectures.md

Each architecture runs in a process of its own. Results are appended as they come, and a second call
continues where the first stopped. The checks watch the running model, so they do not rest on the names
that `patch` goes by.
"""

import argparse
import inspect
import json
import multiprocessing
import os
import re
import tempfile
import textwrap
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"  # Some configs download a backbone when they are built.

import tiny_models
import torch
import transformers
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from transformers import PreTrainedModel

import brownne_hf
from brownne_hf.plugin.find import Stack, find_stacks
from brownne_hf.plugin.tree import grow

SECONDS_EACH = 20
RECTIFIERS = {"gelu", "silu", "relu", "relu_", "mish"}
PRODUCTS = re.compile(r"[mM]m|Convolution|Linear")
FEED_FORWARD = re.compile(r"MLP$|Mlp$|FFN$|FeedForward$|Experts?$|Intermediate$")
# Depths that a model's code fixes or derives, so that no field of its config states them.
DEPTHS_IN_CODE = {("canine", 1), ("levit", 16), ("mask2former", 3), ("mobilevit", 9)}
MODALITIES = {"audio": "input_(features|values)", "vision": "pixel_values|grid_thw", "text": "input_ids"}
KINDS = {
    "text": "Text",
    "vision": "Vision, or vision and text",
    "audio": "Audio",
    "other": "Other inputs",
    "no attention": "Without attention",
}
REASONS = {
    "has no activation module": "a feed-forward block has its activation written into its code",
    "does not map one tensor": "the activation is not elementwise",
    "ran without calling": "a feed-forward block goes around its activation module",
    "has no layers with": "no feed-forward layers (`modules=` can still choose activations)",
}
PAGE = """# Supported architectures

This page comes from tiny random models of the {count} model types in transformers {version}, by

    python scripts/experiments/sweep_architectures.py --results sweep.jsonl --table docs/architectures.md

*Patched* means that every stack of layers took the patch, and that in its first and last feed-forward layer:

- `base="keep"` left eval mode unchanged, and with sampling the noise began at that layer and no earlier;
- each patched activation followed a projection, and no feed-forward block of the layer was missed.

The patch also had to come back from disk, and to stop the stock loader. A † marks a model with a stack that
the script's inputs could not run, so that only the others were checked. *Refused* means an error that says
why, for at least one layer; other layers and stacks of such a model may still be patched. *Wrong* is anything
else.

| Models | Patched | Refused | Wrong |
|---|---|---|---|
"""


class Wrong(Exception):
    """`patch` raised nothing, yet did not do what it should."""


@dataclass
class Result:
    model_type: str
    outcome: str = "not built"  # or patched, refused, wrong
    kind: str = ""
    detail: str = ""
    stacks: dict[str, bool] = field(default_factory=dict)  # name -> whether the inputs made it run
    patched: list[str] = field(default_factory=list)  # the modules whose activation was patched
    unpatched: list[str] = field(default_factory=list)  # other modules of a patched layer that rectify


class Watcher(TorchFunctionMode):
    """Runs a model, noting what each layer gives and in which module each rectifier is applied."""

    def __init__(self, model: nn.Module, inputs: dict[str, Any], layers: list[nn.Module]) -> None:
        super().__init__()
        self.running: list[nn.Module] = []
        self.outputs: list[tuple[nn.Module, list[Tensor]]] = []
        self.rectified: list[tuple[nn.Module, ...]] = []
        self.patched_inputs: list[Tensor] = []
        self.layers = layers
        with ExitStack() as hooks, self:
            for module in model.modules():
                hooks.enter_context(module.register_forward_pre_hook(self.enter))
                hooks.enter_context(module.register_forward_hook(self.leave))
            torch.manual_seed(0)
            model(
                **{name: value.clone() if torch.is_tensor(value) else value for name, value in inputs.items()}
            )

    def enter(self, module: nn.Module, inputs: Any) -> None:
        self.running.append(module)
        if is_brownian(module):
            self.patched_inputs.append(inputs[0])

    def leave(self, module: nn.Module, inputs: Any, output: Any) -> None:
        self.running.pop()
        if module in self.layers:
            tensors = [leaf.detach().clone() for leaf in tree_leaves(output) if torch.is_tensor(leaf)]
            self.outputs.append((module, tensors))

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in RECTIFIERS:
            self.rectified.append(tuple(self.running))
        return function(*args, **(kwargs or {}))

    def first_change(self, other: "Watcher") -> nn.Module | None:
        for (layer, ours), (_, theirs) in zip(self.outputs, other.outputs, strict=False):
            if not all(torch.equal(a, b) for a, b in zip(ours, theirs, strict=True)):
                return layer
        return None


def examine(model_type: str, class_name: str) -> Result:
    result = Result(model_type)
    for model in tiny_models.candidates(model_type, class_name):
        if isinstance(model, Exception):
            result.detail = repr(model)[:200]
            continue
        stacks = find_stacks(grow(model))
        runs = {stack.name: run for stack in stacks if (run := find_run(model, stack, result))}
        if not runs and (stacks or not find_run(model, None, result)):
            continue
        result.kind, result.detail = kind_of(model), ""
        result.stacks = {stack.name: stack.name in runs for stack in stacks}
        try:
            for stack in stacks:
                brownne_hf.unpatch(brownne_hf.patch(model, "all", base="keep", stack=stack.name))
                if stack.name in runs:
                    check_stack(model, stack, *runs[stack.name], result)
            check_saving(model, stacks[0].name if stacks else None)
            result.outcome = "patched"
        except Wrong as error:
            result.outcome, result.detail = "wrong", str(error)
        except Exception as error:
            ours = any(reason in str(error) for reason in REASONS)
            result.outcome, result.detail = "refused" if ours else "wrong", str(error)[:300]
        break
    return result


def find_run(model: Any, stack: Stack | None, result: Result) -> tuple[Any, dict[str, Any], Watcher] | None:
    """The smallest model around `stack` that some inputs run it in, those inputs, and an unpatched run."""
    layers = [layer.nodes[0].value for layer in stack.layers] if stack else []
    holders = [node.value for node in stack.layers[0].nodes[0].ancestors()] if stack else [model]
    for holder in (holder for holder in holders if isinstance(holder, PreTrainedModel)):
        for inputs in tiny_models.inputs(holder):
            try:
                clean = Watcher(holder, inputs, layers)
            except Exception as error:
                result.detail = repr(error)[:200]
                continue
            finite = not any(tensor.isnan().any() for _, tensors in clean.outputs for tensor in tensors)
            if finite and (clean.outputs or not stack):
                return holder, inputs, clean
    return None


def check_stack(model: Any, stack: Stack, holder: Any, inputs: Any, clean: Watcher, result: Result) -> None:
    count = len(stack.layers)
    if count not in depths(model.config.to_dict()) and (result.model_type, count) not in DEPTHS_IN_CODE:
        raise Wrong(f"{stack.name} is said to have {count} layers, a number that no config gives")
    ran = list(dict.fromkeys(layer for layer, _ in clean.outputs))
    if ran != sorted(ran, key=clean.layers.index):
        raise Wrong(f"the layers of {stack.name} do not run in the order of their numbers")
    chosen = [k for k, layer in enumerate(stack.layers) if layer.activations and clean.layers[k] in ran]
    for index in {*chosen[:1], *chosen[-1:]}:
        layer, where = clean.layers[index], f"layer {index} of {stack.name}"
        together = [k for k, other in enumerate(stack.layers) if slots(other) & slots(stack.layers[index])]
        brownne_hf.patch(model, together, alpha=1.0, base="keep", stack=stack.name)
        if Watcher(holder, inputs, clean.layers).first_change(clean) is not None:
            raise Wrong(f"base='keep' changed {where} in eval mode")
        with brownne_hf.sampling(model):
            noisy = Watcher(holder, inputs, clean.layers)
        if noisy.first_change(clean) not in [clean.layers[k] for k in together]:
            raise Wrong(f"the noise did not begin at {where}")
        if not all(follows_a_product(x.grad_fn) for x in noisy.patched_inputs if x.requires_grad):
            raise Wrong(f"in {where}, a patched activation does not follow a projection")
        for running in noisy.rectified:
            if layer in running and not any(map(is_brownian, running)):
                inside = running[running.index(layer) :]
                path = "/".join(type(module).__name__ for module in inside)
                result.unpatched = sorted({*result.unpatched, path})
                blocks = [module for module in inside if FEED_FORWARD.search(type(module).__name__)]
                missed = blocks and not any(map(is_brownian, blocks[-1].modules()))
                if missed and not re.search("/.*(Attention|Router|Norm)", path):
                    raise Wrong(f"in {where}, {path} stayed unpatched")
        brownne_hf.unpatch(model)
    owners = {type(node.owner).__name__ for layer in stack.layers for node in layer.activations}
    result.patched = sorted({*result.patched, *owners})


def is_brownian(module: nn.Module) -> bool:
    return isinstance(module, brownne_hf.BrownianReLU)


def check_saving(model: Any, stack: str | None) -> None:
    brownne_hf.patch(model, "all", base="keep", stack=stack)
    with suppress(ValueError):  # Activations with weights cannot be swapped.
        brownne_hf.patch(model, "all", base="relu", stack=stack)
    records = brownne_hf.status(model)
    swapped = any(record.base == "relu" and record.original.lower() != "relu" for record in records)
    loaded = round_trip(model, brownne_hf.from_pretrained)
    if isinstance(loaded, Exception):
        # Not every tiny model survives the trip unpatched.
        if not isinstance(round_trip(brownne_hf.unpatch(model), type(model).from_pretrained), Exception):
            raise Wrong(f"only the patched model fails to reload: {loaded!r}")
    elif brownne_hf.status(loaded) != records:
        raise Wrong("the patch did not come back from disk")
    elif swapped and "brownne_hf.from_pretrained" not in str(round_trip(model, type(model).from_pretrained)):
        raise Wrong("the stock loader did not point to brownne_hf")


def round_trip(model: Any, load: Callable[[str], Any]) -> Any:
    """The model as `load` reads it from disk, or the exception that stopped it."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            model.save_pretrained(folder)
            return load(folder)
        except Exception as error:
            return error


def slots(layer: Any) -> set[tuple[int, str]]:
    return {node.slot for node in layer.activations}


def depths(config: dict[str, Any]) -> Iterator[int]:
    for name, value in config.items():
        if isinstance(value, dict):
            yield from depths(value)
        elif re.search("layer|depth|block", str(name)):
            if isinstance(value, int):
                yield value
            elif isinstance(value, list | tuple):
                yield len(value)
                yield sum(part for part in value if isinstance(part, int))


def follows_a_product(step: Any, reach: int = 10) -> bool:
    if step is None or reach == 0:
        return False
    return bool(PRODUCTS.search(step.name())) or any(
        follows_a_product(s, reach - 1) for s, _ in step.next_functions
    )


def kind_of(model: Any) -> str:
    if not any(re.search("Attention|Attn", type(module).__name__) for module in model.modules()):
        return "no attention"
    arguments = " ".join(inspect.signature(model.forward).parameters)
    return next((kind for kind, pattern in MODALITIES.items() if re.search(pattern, arguments)), "other")


def append(path: Path, result: Result) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(asdict(result)) + "\n")


def work(path: Path, model_type: str, class_name: str) -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    append(path, examine(model_type, class_name))


def read(path: Path) -> dict[str, Result]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {result.model_type: result for result in (Result(**json.loads(line)) for line in lines)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model_types", nargs="*", help="examine these again, and no others")
    parser.add_argument("--results", type=Path, required=True, help="JSON Lines file to continue")
    parser.add_argument("--table", type=Path, help="Markdown page to write once all are done")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop early, to continue later")
    options = parser.parse_args()

    names, done = tiny_models.class_names(), read(options.results)
    deadline = time.monotonic() + options.seconds
    work(Path(os.devnull), "llama", "LlamaModel")  # Import and compile once what every child needs.
    context = multiprocessing.get_context(
        "fork" if "fork" in multiprocessing.get_all_start_methods() else None
    )
    for model_type in options.model_types or [name for name in names if name not in done]:
        if time.monotonic() > deadline:
            break
        process = context.Process(target=work, args=(options.results, model_type, names[model_type]))
        process.start()
        process.join(SECONDS_EACH)
        if process.exitcode != 0:
            process.kill()
            append(options.results, Result(model_type, detail=f"crashed or timed out ({process.exitcode})"))

    done = read(options.results)
    print(f"{len(done)} of {len(names)}: {dict(Counter(result.outcome for result in done.values()))}")
    if options.table and done.keys() >= names.keys():
        options.table.write_text(table([done[name] for name in names]), encoding="utf-8")
    if any(result.outcome == "wrong" for result in done.values()):
        raise SystemExit(1)


def table(results: list[Result]) -> str:
    def names(outcome: str, kind: str | None = None, reason: str = "") -> list[str]:
        return [
            result.model_type + ("" if outcome != "patched" or all(result.stacks.values()) else "†")
            for result in results
            if result.outcome == outcome and kind in (None, result.kind) and reason in result.detail
        ]

    def section(title: str, members: list[str]) -> str:
        listing = textwrap.fill(", ".join(members).replace("_", r"\_"), 120, break_on_hyphens=False)
        return f"\n## {title}\n\n{listing}\n" if members else ""

    page = PAGE.format(version=transformers.__version__, count=len(results))
    for kind, title in KINDS.items():
        patched, refused, wrong = (len(names(outcome, kind)) for outcome in ("patched", "refused", "wrong"))
        share = patched / max(patched + refused + wrong, 1)
        page += f"| {title} | {patched} ({share:.0%}) | {refused} | {wrong} |\n"
    page += "".join(
        section(f"Patched: {title.lower()}", names("patched", kind)) for kind, title in KINDS.items()
    )
    page += "".join(
        section(f"Refused: {title}", names("refused", reason=key)) for key, title in REASONS.items()
    )
    page += section("Wrong", names("wrong"))
    return page + section("Not tested: the script could not build or run a tiny model", names("not built"))


if __name__ == "__main__":
    main()
