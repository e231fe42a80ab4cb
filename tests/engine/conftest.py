import pytest

from tests.support.control_plane import ControlPlane
from tests.support.fleet import Fleet
from tests.support.kube import Kube


@pytest.fixture(scope="session")
def members(tmp_path_factory):
    with (
        ControlPlane(tmp_path_factory.mktemp("a"), controllers=False) as a,
        ControlPlane(tmp_path_factory.mktemp("b"), controllers=False) as b,
    ):
        yield {"a": Kube(a), "b": Kube(b)}


@pytest.fixture
def real(workspaces, members):
    return Fleet(workspaces("cluster"), members)


@pytest.fixture
def stood_in(state):
    return Fleet(state, {})


@pytest.fixture(params=["stood_in", "real"])
def fleet(request):
    return request.getfixturevalue(request.param)
