"""Relabeling of files and pipes. Its public face is the `streamcoco relabel` command.

Rows flow through `sources` (blocks of rows), `items` (the engine's arguments), `pipeline` (a
`lane` for each stream, and a `backlog` that restores input order) and `output`. `run` joins them.
"""
