"""What commands print as a message, with no traceback.

Messages name a setting in backticks, as `seed` or `seed=3`. The commands show those as --seed and --seed 3.
"""


class UserError(ValueError):
    """Bad input. The message names the value, the rule and the way out."""


class Stopped(KeyboardInterrupt):
    """The user interrupted, and the work was kept. The message says how to carry on."""


def setting(name: str, value: object) -> str:
    """A setting with its value, for a message."""
    return f"`{name}={list(value) if isinstance(value, tuple) else value!r}`"


def first_line(error: Exception) -> str:
    """The gist of a library's message, to quote in one of ours."""
    return str(error).strip().partition("\n")[0]
