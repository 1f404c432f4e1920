"""Replay of a labelled log. Its public face is the `streamcoco evaluate` command."""
