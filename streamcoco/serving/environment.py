"""The environment variables that configure a server and reach its workers."""

import os

TOKEN = "STREAMCOCO_TOKEN"
CONFIG = "STREAMCOCO_CONFIG"
STATE = "STREAMCOCO_STATE"

# Set by streamcoco for the processes that it starts.
SHARDS = "_STREAMCOCO_SHARDS"
WORKERS = "_STREAMCOCO_WORKERS"
PARENT = "_STREAMCOCO_PARENT"


def token() -> str | None:
    """A token that came from a file often ends in a newline, which no header can carry."""
    return os.environ.get(TOKEN, "").strip() or None
