import pytest

from gitops.model import ObjectId
from gitops.review.rehearsal.quotas import quota_refusals
from gitops.review.rehearsal.refusals import has_cause_besides_secrets
from tests.support import objects as o

DEFAULTS = o.manifest("v1", "LimitRange", "team", spec={"limits": [{"type": "Container", "default": {"cpu": "500m"}}]})


def web(name="web", replicas=1, cpu=None):
    return o.deployment(name, {"replicas": replicas}, {"resources": {"limits": {"cpu": cpu}}} if cpu else None)


@pytest.mark.parametrize(
    ("hard", "objects", "refused"),
    [
        ({"limits.cpu": "2"}, [web()], {"web"}),
        ({"limits.cpu": "2"}, [web(replicas=4), DEFAULTS], set()),
        ({"cpu": "2"}, [web(replicas=5), DEFAULTS], {"web"}),
        ({"limits.cpu": "2"}, [web(cpu="1500m"), web("db", cpu="1"), o.config_map("a")], {"web", "db"}),
        ({"requests.storage": "1Gi"}, [o.claim("data"), web()], set()),
        ({"services.loadbalancers": "0"}, [o.service("in"), o.service("out", {"type": "LoadBalancer"})], {"out"}),
    ],
)
def test_what_a_quota_refuses(hard, objects, refused):
    everything = [o.manifest("v1", "ResourceQuota", "team", spec={"hard": hard}), *objects]
    found = quota_refusals({ObjectId.of(each)._replace(namespace="shop"): each for each in everything})
    assert {id.name for id in found} == refused


def test_a_refusal_of_only_a_stand_in_says_nothing():
    secret = f'spec.hostname: Invalid value: "seal{"a" * 20}": too odd'
    assert not has_cause_besides_secrets(f'Deployment.apps "web" is invalid: {secret}')
    assert has_cause_besides_secrets(f'Deployment.apps "web" is invalid: [{secret}, spec.replicas: Invalid value: -1]')
