"""Adds streamcoco to an existing BentoML service."""

from streamcoco.plugin.plugin import Plugin

__all__ = ["Plugin"]
