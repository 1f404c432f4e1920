import pytest

from tests.consume.brokers import Kafka, Pipe, Redis
from tests.support.data import blobs


@pytest.fixture(scope="session")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def kafka():
    with Kafka() as cluster:
        yield cluster


@pytest.fixture(params=["redis", "kafka"])
def pipe(request, tmp_path):
    return Pipe(request.getfixturevalue(request.param), tmp_path, blobs().classes)


@pytest.fixture
def redis_pipe(redis, tmp_path):
    return Pipe(redis, tmp_path, blobs().classes)
