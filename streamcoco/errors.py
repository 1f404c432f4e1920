"""The error that callers can fix."""


class InputError(ValueError):
    """Bad input. The message names the field, the item and the fix, and nothing has changed.

    Attributes:
        item: The index in the call of the item at fault, or None when it is no single item.
    """

    def __init__(self, message: str, *, item: int | None = None) -> None:
        super().__init__(message)
        self.item = None if item is None else int(item)


def item_error(field: str, item: int, problem: str) -> InputError:
    return InputError(f"{field}: item {item} {problem}", item=item)
