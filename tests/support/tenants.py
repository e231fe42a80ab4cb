"""A workspace with a platform, a tenant whose account has real rights in one namespace, and another team."""

from tests.support import objects as o

RBAC = "rbac.authorization.k8s.io"
EVERYTHING = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]


def rights(namespace, rules=EVERYTHING, name="deployer"):
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    }
    return [
        o.manifest("v1", "ServiceAccount", name, namespace=namespace),
        o.manifest(f"{RBAC}/v1", "Role", name, namespace=namespace, rules=rules),
        o.manifest(f"{RBAC}/v1", "RoleBinding", name, namespace=namespace, **binding),
    ]


class Teams:
    """The tenant `team` has the folder `team` and the workspace's namespace. `other` has the namespace `self.other`."""

    def __init__(self, space):
        self.space, self.other = space, f"{space.name}-other"
        self.account = {"serviceAccount": f"{space.name}/deployer"}
        self.allow = {"allow": {"namespaces": [space.name]}}
        space.write("rights.yaml", *rights(space.name))
        space.write("namespace.yaml", o.namespace(self.other))
        space.write("other/all.yaml", o.config_map("theirs"), o.secret("theirs", {"password": "their-s3cret"}))
        space.write("team/own.yaml", o.config_map("own"))
        self.declare(**self.account)

    def __getattr__(self, name):
        return getattr(self.space, name)

    def declare(self, **spec):
        team = o.app("team", {"path": "team"}, namespace=self.name, **spec)
        self.write("apps.yaml", team, o.app("other", {"path": "other"}, namespace=self.other))

    def theirs(self, kind="ConfigMap", name="theirs"):
        return self.get(f"{kind}/{self.other}/{name}")

    def refused(self, *arguments):
        """Applies a commit that also changes the other team, which must go on. Returns all that was printed."""
        self.write("other/more.yaml", o.config_map("more"))
        ran = self.apply(*arguments, code=1)
        assert self.theirs(name="more") and self.theirs()["data"] == {"key": "value"}
        assert "their-s3cret" not in ran.out + ran.err
        return ran.out + ran.err
