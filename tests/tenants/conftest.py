import pytest

from tests.support.tenants import Teams


@pytest.fixture
def teams(cluster):
    return Teams(cluster)


@pytest.fixture(params=["account", "allow"])
def limited(request, teams):
    """Either key alone must close each route."""
    teams.declare(**getattr(teams, request.param))
    teams.apply()
    return teams
