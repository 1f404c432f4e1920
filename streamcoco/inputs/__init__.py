"""Turns what users bring into validated arrays, or refuses it with the cause and the fix."""

from streamcoco.inputs.reader import Reader

__all__ = ["Reader"]
