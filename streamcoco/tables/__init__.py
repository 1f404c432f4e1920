"""Relabeling of files and pipes. Its public face is the `streamcoco relabel` command.

Rows flow through `read` (blocks of rows), `decode` (the engine's arguments), `pipeline` (a
`batcher` for each stream, and a `backlog` that restores input order) and `write`. `run` joins them.
"""
