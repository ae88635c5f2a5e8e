import dataclasses
import json
from pathlib import Path

import pytest
import torch
from sklearn.metrics import top_k_accuracy_score

import brownne_hf
from brownne_hf.experiments.images import load_digits
from brownne_hf.experiments.trial import Mlp, Trial, build_mlp, run_trial

SHORT = Mlp(num_train_epochs=3, train_fraction=0.25, per_device_train_batch_size=32)


@pytest.fixture(scope="module")
def digits():
    return load_digits()


@pytest.mark.parametrize(("architecture", "depth"), [("standard", 3), ("adversarial", 6)])
def test_mlp_has_its_stated_shape_and_patch(architecture, depth):
    model = build_mlp(Mlp(architecture=architecture, layers=(2,), dropout=0.1), 784, 47)
    widths = [layer.out_features for layer in model if isinstance(layer, torch.nn.Linear)]
    assert widths == [128] * depth + [64] * depth + [47]
    assert [each.layer for each in brownne_hf.status(model)] == [2]


def test_it_learns_and_scores_as_scikit_learn_does(digits):
    models = []
    scores = run_trial(Trial(num_train_epochs=8, per_device_train_batch_size=32), digits, 0, models.append)
    logits = models[-1].eval()(digits.test.pixels.flatten(1) / 255).detach()
    expected = [top_k_accuracy_score(digits.test.labels, logits, k=k) for k in (1, 3)]
    assert [scores.top1, scores.top3] == pytest.approx(expected)
    assert scores.top1 > 0.8


def test_arms_with_one_seed_are_paired(digits):
    plain = run_trial(dataclasses.replace(SHORT, layers=()), digits, 1)
    # Noise and dropout this faint change nothing but the use of torch's generator.
    faint = run_trial(dataclasses.replace(SHORT, alpha=1e-20, dropout=1e-12), digits, 1)
    assert faint.train_losses == pytest.approx(plain.train_losses, rel=1e-5)
    assert run_trial(SHORT, digits, 2).train_losses != pytest.approx(plain.train_losses, rel=1e-3)
    assert plain.train_rows == 1348 // 4


def test_evaluating_between_epochs_changes_nothing(digits):
    loud, before = dataclasses.replace(SHORT, alpha=0.5, brownian_n=1), torch.get_rng_state()
    assert (
        run_trial(loud, digits, 0, lambda model: model.eval()).train_losses
        == run_trial(loud, digits, 0).train_losses
    )
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("architecture", ["standard", "adversarial"])
def test_the_default_noise_beat_relu_in_the_kept_search(architecture):
    kept = json.loads((Path(__file__).parents[2] / f"results/{architecture}-10.json").read_bytes())
    scores = {trial["description"]: trial["score"] for trial in reversed(kept["search"])}
    patched = brownne_hf.status(build_mlp(Mlp(architecture=architecture), 4, 2))
    layers = "all" if len(patched) == 12 else " ".join(str(each.layer) for each in patched)
    assert scores[f"layers {layers}, alpha {patched[0].alpha}, n {patched[0].n}"] > scores["unpatched"]
