"""Tiny LoRA classifiers, batches for them, and what the tests compare."""

import peft
import torch
import transformers

from tests.tiny import tiny_config

FAMILIES = ["roberta", "bert", "xlm-roberta", "distilbert", "electra", "mpnet", "modernbert"]


def build(family="roberta", dropout=0.0, targets="all-linear", config=None, **lora):
    torch.manual_seed(0)
    changes = dict(initializer_range=0.15, num_labels=3) | (config or {})
    if family == "modernbert":
        changes["local_attention"] = 16
    if family == "mpnet":
        config = transformers.MPNetConfig(**tiny_config("bert", **changes).to_diff_dict())
    else:
        config = tiny_config(family, **changes)
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    settings = peft.LoraConfig(task_type="SEQ_CLS", target_modules=targets, lora_alpha=16, **lora)
    model = peft.get_peft_model(model, settings).get_base_model().train()
    for name, weight in model.named_parameters():
        if "lora_B" in name or "bias" in name or "norm" in name.lower():
            weight.data += 0.1 * torch.randn_like(weight)
    return set_dropout(model, dropout)


def set_dropout(model, rate):
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Dropout) and "lora_" not in name:
            module.p = rate
    return model


def batch(lengths, family="roberta", seed=1):
    generator = torch.Generator().manual_seed(seed)
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    # Id 1 is the pad token. A text can spell it out, and RoBERTa then gives it no position.
    inputs = {"input_ids": torch.randint(20, mask.shape, generator=generator).where(mask > 0, 1)}
    if family not in ("distilbert", "mpnet", "modernbert"):
        inputs["token_type_ids"] = torch.randint(2, mask.shape, generator=generator) * mask
    return inputs | {"attention_mask": mask}


def logits_and_gradients(forward, model, inputs):
    logits = forward(**inputs)
    logits = getattr(logits, "logits", logits).float()
    loss = torch.nn.functional.cross_entropy(logits, torch.arange(len(logits), device=logits.device) % 3)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return [logits, *torch.autograd.grad(loss, weights)]


def distance(tensors, others):
    flat, other = (torch.cat([tensor.flatten().cpu() for tensor in group]) for group in (tensors, others))
    return (flat - other).norm() / other.norm()
