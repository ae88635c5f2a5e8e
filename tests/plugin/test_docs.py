import re
from pathlib import Path

from brownne_hf import from_pretrained, status

PAGE = Path(__file__).parents[2] / "docs" / "patching.md"


def test_the_examples_run(families, tmp_path, monkeypatch):
    # A local folder wins over the Hub repository of the same name.
    monkeypatch.chdir(tmp_path)
    families["roberta"].build(num_hidden_layers=12).save_pretrained("FacebookAI/roberta-base")
    families["t5"].build("ForSeq2SeqLM").save_pretrained("google/flan-t5-small")

    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)), {})

    layers = {
        name: [entry.layer for entry in status(from_pretrained(name))]
        for name in ("adapter", "merged", "stock")
    }
    assert layers == {"adapter": [7, 10], "merged": [7, 10], "stock": []}
