"""Draws the README's figure, docs/noise.png: the activation, and what it did for a language model."""

import json
from pathlib import Path

import torch
from matplotlib.figure import Figure

from brownne_hf import BrownianReLU

ROOT = Path(__file__).parents[2]
ARMS = {
    "brownian": "Brownian noise",
    "neftune": "NEFTune",
    "shorter": "Shorter training",
    "activation_dropout": "Dropout",
}


def main() -> None:
    figure = Figure(figsize=(9, 2.8), dpi=110, layout="constrained")
    left, right = figure.subplots(1, 2)

    torch.manual_seed(0)
    x, activation = torch.linspace(-3, 3, 600), BrownianReLU(alpha=0.1, n=0, base=torch.nn.SiLU())
    left.plot(x, activation(x), ".", markersize=3, label="in training")
    left.plot(x, activation.eval()(x), color="black", linewidth=1, label="in evaluation")
    left.set(title="A patched activation", xlabel="input", ylabel="output")
    left.legend(frameon=False)

    arms = json.loads((ROOT / "results/lm-clinc-128.json").read_bytes())["metrics"]["loss"]
    for name, title in reversed(ARMS.items()):
        change, colour = arms[name]["difference"], "C0" if name == "brownian" else "0.4"
        right.errorbar(change, title, xerr=arms[name]["interval"][1] - change, fmt="o", c=colour, capsize=4)
    right.axvline(0, color="black", linewidth=1)
    right.set(title="SmolLM2-135M, fine-tuned on 128 texts", ylim=(-0.5, len(ARMS) - 0.5))
    right.set_xlabel("change in held-out loss, with its 95% interval")
    figure.savefig(ROOT / "docs/noise.png")


if __name__ == "__main__":
    main()
