"""What commands print as a message, with no traceback."""


class UserError(ValueError):
    """Bad input. The message names the value, the rule and the way out."""


class Stopped(KeyboardInterrupt):
    """The user interrupted, and the work was kept. The message says how to carry on."""


def first_line(error: Exception) -> str:
    """The gist of a library's message, to quote in one of ours."""
    return str(error).strip().partition("\n")[0]
