import pytest

from gitops.model import ObjectId
from gitops.reconcile.object_meta import summarise
from gitops.targets.cluster.replies import is_answer_to

MAPS, ROLES = "/api/v1/namespaces/shop/configmaps", "/apis/rbac.authorization.k8s.io/v1/clusterroles"
SENT = {"metadata": {"name": "a"}}


def reply(kind, name=None, version="v1", **rest):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name} if name else {}, **rest}


@pytest.mark.parametrize(
    ("method", "path", "body", "is_genuine"),
    [
        ("GET", f"{MAPS}/a", reply("ConfigMap", "a"), True),
        ("GET", f"{MAPS}/a", reply("PartialObjectMetadata", "a", "meta.k8s.io/v1"), True),
        ("GET", f"{MAPS}/a", reply("ConfigMap", "b"), False),
        ("PATCH", f"{MAPS}/a", reply("Gateway", "a", "gateway/v1"), False),
        ("GET", "/api/v1/namespaces/shop", reply("Namespace", "shop"), True),
        ("GET", "/api/v1/namespaces", reply("NamespaceList", items=[]), True),
        ("GET", f"{ROLES}/a%3Ab", reply("ClusterRole", "a:b", "rbac.authorization.k8s.io/v1"), True),
        ("GET", "/apis/example.com/v1/things", reply("Things", version="example.com/v1", items=[SENT]), True),
        ("GET", "/apis/example.com/v1/things", reply("ThingList", version="example.com/v1"), True),
        ("GET", MAPS, {"kind": "AllowList"}, False),
        ("GET", MAPS, reply("ConfigMapList", items=["log in"]), False),
        ("GET", MAPS, reply("Page"), False),
        ("POST", MAPS, reply("ConfigMap", "a"), True),
        ("POST", MAPS, reply("Page"), False),
        ("DELETE", f"{MAPS}/a", reply("Status", status="Success"), True),
        ("PATCH", f"{MAPS}/a", reply("Status", status="Success"), False),
    ],
)
def test_a_reply_must_be_about_what_was_asked(method, path, body, is_genuine):
    assert is_answer_to(method, path, SENT, body) == is_genuine


def test_an_extensions_object_may_have_no_uid():
    assert summarise({"name": "a"}, ObjectId("example.com", "Thing", "shop", "a")).uid == ""
