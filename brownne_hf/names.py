"""Whether a name can be a Hub model's, without importing a library or asking the network."""

import re


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name))
