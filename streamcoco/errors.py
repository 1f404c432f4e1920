"""The error that callers can fix."""


class InputError(ValueError):
    """Bad input. The message names the field, the item and the fix, and nothing has changed."""
