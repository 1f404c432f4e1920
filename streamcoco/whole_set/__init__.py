"""The published methods in one call, for a set of items that is all there at once."""

from streamcoco.whole_set.calls import coclassify, fuse

__all__ = ["coclassify", "fuse"]
