import pytest

from tests.support.isolated import require_isolation


@pytest.fixture(scope="session", autouse=True)
def _isolated():
    require_isolation()


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(900))  # Starting Ray counts against the first test.
