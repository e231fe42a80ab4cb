import pytest

from tests.support.fleet import Fleet


@pytest.fixture
def real(workspaces, members):
    return Fleet(workspaces("cluster"), members)


@pytest.fixture
def stood_in(state):
    return Fleet(state, {})


@pytest.fixture(params=["stood_in", "real"])
def fleet(request):
    return request.getfixturevalue(request.param)
