import threading
from contextlib import ExitStack, contextmanager

import pytest

from streamcoco import Relabeler
from streamcoco.host import StreamHost
from tests.support.hosts import PATIENCE, send, settings


@pytest.fixture
def start():
    """Starts hosts, and closes them after the test."""
    with ExitStack() as stack:
        yield lambda state=None, **options: stack.enter_context(
            StreamHost(settings(**options), state)
        )


@pytest.fixture
def steps(monkeypatch):
    """The number of requests in each engine step so far."""
    sizes, step = [], Relabeler.step

    def counted(engine, batches):
        sizes.append(len(batches))
        return step(engine, batches)

    monkeypatch.setattr(Relabeler, "step", counted)
    return sizes


@pytest.fixture
def busy(monkeypatch):
    """Keeps a host's writer inside a step of the stream "busy", so that calls queue up."""

    @contextmanager
    def hold(host):
        entered, released, step = threading.Event(), threading.Event(), Relabeler.step

        def slow(engine, batches):
            entered.set()
            released.wait(PATIENCE)
            return step(engine, batches)

        monkeypatch.setattr(Relabeler, "step", slow)
        send(host, 0, 1, "busy")
        assert entered.wait(PATIENCE)
        try:
            yield
        finally:
            released.set()

    return hold
