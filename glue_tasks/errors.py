"""The error that commands print as a message, with no traceback."""


class UserError(ValueError):
    """Bad input. The message names the value, the rule and the way out."""
