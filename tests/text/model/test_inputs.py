"""Training starts from the pretrained model, and the model sees the text."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

import brownne_hf
from brownne_hf.errors import UserError
from brownne_hf.fast import checkpoint_contexts
from brownne_hf.text.data.examples import Examples
from brownne_hf.text.model.encoding import encode
from brownne_hf.text.model.stock import enable_checkpointing, split_by_length


@pytest.fixture
def base(command, tiny_model):
    return lambda family="roberta": Path(shutil.copytree(tiny_model(family), "base"))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_weight_outside_the_head_may_be_neither_missing_nor_of_another_size(trained, base):
    edit((folder := base()) / "config.json", intermediate_size=64)
    with pytest.raises(UserError, match=r"9 of the model's weights .*encoder\.layer\.0\.intermediate"):
        trained(model_name_or_path=folder)
    edit(folder / "config.json", intermediate_size=48)
    weights = {k: w.clone() for k, w in load_file(folder / "model.safetensors").items() if ".2." not in k}
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(UserError, match=r"encoder\.layer\.2.*Only the head may be new"):
        trained(model_name_or_path=folder)


@pytest.mark.parametrize("family", ["bert", "roberta", "t5", "gpt2", "albert", "deberta-v2"])
def test_a_base_without_a_tokenizer_is_refused(trained, base, family):
    for file in base(family).glob("tokenizer*"):
        file.unlink()
    with pytest.raises(UserError, match=r"tokenizer\.save_pretrained"):
        trained(model_name_or_path="base")


def test_a_model_with_code_of_its_own_is_refused_without_a_prompt(trained, base, monkeypatch):
    monkeypatch.delattr("builtins.input")
    edit(base() / "config.json", model_type="custom", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(UserError, match="code of its own"):
        trained(model_name_or_path="base")


def test_no_kernel_from_the_hub_is_asked_for(trained, monkeypatch):
    asked = []
    monkeypatch.setattr(
        transformers.PreTrainedModel, "set_use_kernels", lambda _, use, *__: asked.append(use)
    )
    trained(max_train_steps=1)
    assert asked == [False]


@pytest.mark.parametrize("name", ["activation_checkpointing_enable", "gradient_checkpointing_enable"])
def test_checkpointing_needs_only_one_of_transformers_two_names_for_it(name):
    calls = []
    enable_checkpointing(SimpleNamespace(supports_gradient_checkpointing=True, **{name: calls.append}))
    assert calls == [{"use_reentrant": False, "context_fn": checkpoint_contexts}]


@torch.no_grad()
def test_pairs_get_their_segment_ids_in_the_run_and_in_its_export(trained, command, reviews, columns_of):
    rows = Path(reviews).read_text().splitlines()[1:]
    Path("pairs.csv").write_text("\n".join(["first,text,label,year", *(f"the film,{row}" for row in rows)]))
    with torch.enable_grad():
        run = trained("albert", train_file="pairs.csv", text_column_names=["first", "text"])
    command("export", run.folder, "--output_dir", "model")
    table = columns_of(run.folder / "validation_predictions.csv")
    tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    batch = tokenizer(table["first"], table["text"], padding=True, return_tensors="pt")
    assert batch["token_type_ids"].max() == 1
    expected = brownne_hf.from_pretrained(run.folder)(**batch).logits.softmax(1)[:, 1]
    np.testing.assert_allclose(np.float32(table["probability_liked"]), expected, atol=1e-4)


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_an_end_token_in_a_text_is_text(trained, command, reviews, family):
    Path("struck.csv").write_text(Path(reviews).read_text().replace("quite", "<s>quite</s>"))
    run = trained(family, train_file="struck.csv", max_train_steps=2)
    command("export", run.folder, "--output_dir", "model")
    assert transformers.AutoTokenizer.from_pretrained("model")("a </s> film").input_ids.count(2) == 1


def test_a_unigram_vocabulary_does_not_spell_an_end_token_either():
    pieces = [(piece, 0.0) for piece in ("<pad>", "</s>", "<unk>")] + [("▁", -2.0), ("▁a", -1.0)]
    tokenizer = transformers.T5Tokenizer(
        vocab=pieces, extra_ids=0, split_special_tokens=True, model_max_length=9
    )
    assert encode(Examples((["a </s> a"],), None), tokenizer).columns["input_ids"].tolist().count(1) == 1


def test_the_share_of_unknown_tokens_is_reported_and_refused_when_little_is_left(trained):
    def train(*words):
        rows = (f"{' '.join(words)} {row},{'ab'[row % 2]}" for row in range(20))
        Path("rows.csv").write_text("\n".join(["text,label", *rows]), encoding="utf-8")
        return trained(train_file="rows.csv", max_train_steps=1)

    run = train("the", "good", "film")
    assert run.results["unknown_token_share"]["train"] == 0.25
    assert "25.0% of the training texts' tokens are unknown" in (run.folder / "README.md").read_text()
    with pytest.raises(UserError, match=r"100\.0% .* unknown"):
        train("очень", "хорошо")


def test_a_long_text_gives_the_same_tokens_though_little_of_it_is_read(tiny_model, monkeypatch):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model(), model_max_length=16)
    texts = ["a very good film " * 50_000, " " * 3000 + "the plot was bad " * 50_000, "fine" + " " * 2000]
    expected = [token for row in tokenizer(texts, truncation=True).input_ids for token in row]
    read, call = [], type(tokenizer).__call__

    def counted(self, text, **keywords):
        read.append(len("".join(text)))
        return call(self, text, **keywords)

    monkeypatch.setattr(type(tokenizer), "__call__", counted)
    encoded = encode(Examples((texts,), None), tokenizer)
    assert (encoded.columns["input_ids"].tolist(), encoded.cut_short) == (expected, 2)
    assert sum(read) < 50_000


def test_the_saved_tokenizer_suits_servers_that_read_one_file_or_run_transformers_4(trained, command):
    run = trained(max_length=6, max_train_steps=1)
    command("export", run.folder, "--output_dir", "model")
    for folder in (run.folder, Path("model")):
        alone = Tokenizer.from_file(str(folder / "tokenizer.json"))
        assert [len(row.ids) for row in alone.encode_batch(["good " * 50, "good"])] == [6, 3]
        config = json.loads((folder / "tokenizer_config.json").read_text())
        assert config["tokenizer_class"] == "PreTrainedTokenizerFast"


def test_a_config_and_a_tokenizer_that_disagree_on_the_pad_id_reload_alike(
    trained, command, base, columns_of
):
    edit(base() / "config.json", pad_token_id=3)
    run = trained(model_name_or_path="base")
    saved = run.folder / "validation_predictions.csv"
    again = columns_of(command("predict", run.folder, "--test_file", saved, "--mixed_precision", "no").path)
    np.testing.assert_allclose(
        *(np.float32(again[f"{p}probability_liked"]) for p in ("", "input_")), atol=1e-5
    )


@given(st.lists(st.integers(1, 100), min_size=1, max_size=7), st.integers(0, 100))
def test_the_stock_path_cuts_a_batch_in_the_cheapest_way(lengths, overhead):
    lengths = np.sort(lengths)[::-1]

    def cost(parts):
        return sum(part[0] * len(part) + overhead for part in parts)

    every_way = (np.flatnonzero([way >> k & 1 for k in range(len(lengths) - 1)]) + 1 for way in range(64))
    parts = [lengths[part] for part in split_by_length(lengths, overhead)]
    assert np.concatenate(parts).tolist() == lengths.tolist()
    assert cost(parts) == min(cost(np.split(lengths, cuts)) for cuts in every_way)
