"""Tiny random models of the main families, with what their sources say about them."""

from dataclasses import dataclass, field

import pytest
import torch
import transformers

from brownne_hf import from_pretrained, status

SIZES = {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_attention_heads": 2,
    "num_hidden_layers": 3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    # Large enough that activations leave their linear range, where GELU and ReLU are hard to tell apart.
    "initializer_range": 0.3,
}
DECODER = {"num_key_value_heads": 2, "head_dim": 8}
SEQ2SEQ = {
    "decoder_layers": 3,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 24,
    "decoder_ffn_dim": 24,
    "decoder_start_token_id": 1,
    "init_std": 0.3,
}
IMAGE = {"image_size": 8, "patch_size": 4}
IDS = torch.tensor([[1, 5, 9, 7, 11, 2], [1, 8, 3, 4, 21, 2]])
TEXT = {"input_ids": IDS}
PIXELS = {"pixel_values": torch.linspace(-2, 2, 384).sin().view(2, 3, 8, 8)}
DECODED = {"decoder_input_ids": IDS}


@dataclass(frozen=True)
class Family:
    model_type: str
    activation: str  # layer 1's, in the bare model
    config: dict = field(default_factory=dict)
    inputs: dict = field(default_factory=lambda: TEXT)
    stack: str | None = None

    def build(self, head="", **overrides):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(self.model_type, **(SIZES | self.config | overrides))
        return getattr(transformers, f"AutoModel{head}").from_config(config).eval()

    def run(self, model):
        output = model(**self.inputs)
        return output["logits_per_image"] if "logits_per_image" in output else output[0]


BERT_LIKE = "encoder.layer.1.intermediate.intermediate_act_fn"
LLAMA_LIKE = "layers.1.mlp.act_fn"
CLIP = {"text_config": SIZES, "vision_config": SIZES | IMAGE, "projection_dim": 8}
WHISPER = SEQ2SEQ | {"num_mel_bins": 4, "max_source_positions": 5}
SPEECH = {"input_features": torch.linspace(-9, 9, 80).sin().view(2, 4, 10)}
T5 = {"d_kv": 8, "d_ff": 24, "num_layers": 3, "feed_forward_proj": "gated-gelu", "decoder_start_token_id": 0}
FAMILIES = {
    family.model_type: family
    for family in (
        Family("bert", BERT_LIKE),
        Family("roberta", BERT_LIKE),
        Family("xlm-roberta", BERT_LIKE),
        Family("distilbert", "transformer.layer.1.ffn.activation", {"hidden_dim": 24}),
        Family("electra", BERT_LIKE, {"embedding_size": 8}),
        Family("deberta-v2", BERT_LIKE),
        Family("modernbert", "layers.1.mlp.act", {"cls_token_id": 1, "sep_token_id": 2}),
        Family(
            "albert", "encoder.albert_layer_groups.1.albert_layers.0.activation", {"num_hidden_groups": 3}
        ),
        Family("gpt2", "h.1.mlp.act"),
        Family("opt", "decoder.layers.1.activation_fn", {"ffn_dim": 24, "init_std": 0.3}),
        Family("bloom", "h.1.mlp.gelu_impl"),
        Family("llama", LLAMA_LIKE, DECODER),
        Family("mistral", LLAMA_LIKE, DECODER),
        Family("qwen2", LLAMA_LIKE, DECODER),
        Family("qwen3", LLAMA_LIKE, DECODER),
        Family("gemma", LLAMA_LIKE, DECODER),
        Family("phi3", "layers.1.mlp.activation_fn", DECODER),
        Family("mixtral", "layers.1.mlp.experts.act_fn", DECODER),
        Family("t5", "decoder.block.1.layer.2.DenseReluDense.act", T5, TEXT | DECODED, "decoder"),
        Family("bart", "encoder.layers.1.activation_fn", SEQ2SEQ, TEXT, "encoder"),
        Family("whisper", "encoder.layers.1.activation_fn", WHISPER, SPEECH | DECODED, "encoder"),
        Family("vit", "layers.1.mlp.activation_fn", IMAGE, PIXELS),
        Family("clip", "vision_model.encoder.layers.1.mlp.activation_fn", CLIP, TEXT | PIXELS, "vision"),
    )
}


@pytest.fixture(params=FAMILIES)
def family(request):
    return FAMILIES[request.param]


@pytest.fixture
def families():
    return FAMILIES


@pytest.fixture
def ids():
    return IDS


@pytest.fixture
def bert():
    """A three-layer classifier without dropout, in eval mode."""
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return FAMILIES["bert"].build("ForSequenceClassification", **no_dropout)


@pytest.fixture
def lora():
    from peft import LoraConfig, get_peft_model

    def wrap(model, **settings):
        defaults = {"task_type": "SEQ_CLS", "r": 2, "init_lora_weights": False}
        return get_peft_model(model, LoraConfig(**(defaults | settings)))

    return wrap


@pytest.fixture
def base(bert, tmp_path):
    """A classifier with a new, three-way head on a backbone that is on disk."""
    bert.bert.save_pretrained(tmp_path / "base")
    labels = dict(enumerate(["no", "maybe", "yes"]))
    return transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base", id2label=labels)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def assert_comes_back(ids, out):
    def check(model):
        torch.manual_seed(123)
        loaded = from_pretrained(out)
        assert status(loaded) == status(model) != []
        assert not any(module.training for module in loaded.modules())
        assert torch.equal(loaded(input_ids=ids)[0], model.eval()(input_ids=ids)[0])
        return loaded

    return check
