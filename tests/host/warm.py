"""Loaded once by the fork server, so that each process to be killed starts at once."""

import tests.host.test_kills  # noqa: F401
from streamcoco.host.warmup import warm_up

warm_up()
