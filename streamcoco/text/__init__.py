"""Turning texts into features. Needs the `text` extra."""

from streamcoco.text.encoder import TextEncoder
from streamcoco.text.model import DEFAULT_MODEL

__all__ = ["DEFAULT_MODEL", "TextEncoder"]
