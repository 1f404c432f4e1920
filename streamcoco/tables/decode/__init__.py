"""From a block's columns to the engine's arguments."""
