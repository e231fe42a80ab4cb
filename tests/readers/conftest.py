import pytest

from tests.support.deploying import Deploying


@pytest.fixture
def local(state):
    return Deploying(state)


@pytest.fixture
def live(cluster):
    return Deploying(cluster)
