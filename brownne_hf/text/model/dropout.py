"""Changes a loaded model's dropout to what loading it with the option `dropout` would have given."""

import copy
import re
from typing import Any

import torch
from torch import nn

from brownne_hf.errors import UserError

_FIELD = re.compile("dropout|pdrop")
_MARK = 0.123456789


def dropout_fields(text_config: Any) -> list[str]:
    """What the option sets."""
    fields = text_config.to_dict().items()
    return [field for field, value in fields if _FIELD.search(field) and type(value) in (int, float)]


class DropoutDial:
    """Every place that holds the rate: dropout modules, plain floats on other modules, and the config.

    To find them, a twin without weights is built with a rate that nothing else would have.
    """

    def __init__(self, model: Any) -> None:
        config = model.config.get_text_config()
        fields = dropout_fields(config)
        if not fields:
            raise UserError(
                f"{type(model).__name__} has no dropout rate, so the dropout control cannot be run."
            )
        marked = copy.deepcopy(model.config)
        for field in fields:
            setattr(marked.get_text_config(), field, _MARK)
        with torch.device("meta"):
            twins = dict(type(model)(marked).named_modules())

        places: list[tuple[Any, str]] = [(config, field) for field in fields]
        for name, module in list(model.named_modules()):
            twin = twins.get(name.replace(".modules_to_save.default", ""))
            if isinstance(module, nn.Identity) and isinstance(twin, nn.Dropout):
                # ModernBERT builds no module for a rate of zero.
                model.set_submodule(name, module := nn.Dropout(0.0))
            if type(twin) is type(module):
                places += [
                    (module, key)
                    for key, value in vars(twin).items()
                    if type(value) is float and value == _MARK
                ]
        self._own = [(owner, key, getattr(owner, key)) for owner, key in places]

    def changes(self, rate: float) -> bool:
        return any(own != rate for _, _, own in self._own)

    def turn_to(self, rate: float | None) -> None:
        """None restores the rates that the model was loaded with."""
        for owner, key, own in self._own:
            setattr(owner, key, own if rate is None else rate)
