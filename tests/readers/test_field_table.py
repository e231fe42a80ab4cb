"""The table of fields says what the readers really look at."""

import importlib
import sys

import pytest

from gitops.model import dig
from gitops.readers.fields import FIELDS
from tests.support import compat as f
from tests.support import objects as o

NOWHERE = "127.0.0.1:1"


class Spy(dict):
    """Notes each key that is asked for, even if it is absent."""

    def __init__(self, value, path, asked):
        super().__init__({key: spied(child, (*path, key), asked) for key, child in value.items()})
        self._path, self._asked = path, asked

    def _note(self, key):
        self._asked.add((*self._path, key))

    def get(self, key, default=None):
        self._note(key)
        return super().get(key, default)

    def __getitem__(self, key):
        self._note(key)
        return super().__getitem__(key)

    def __contains__(self, key):
        self._note(key)
        return super().__contains__(key)


def spied(value, path, asked):
    if path[1:] == ("resources",):
        return value  # Templates, which are dumped as YAML.
    if isinstance(value, list):
        return [spied(item, path, asked) for item in value]
    return Spy(value, path, asked) if isinstance(value, dict) else value


@pytest.fixture
def asked(monkeypatch):
    found = set()

    def spying_dig(value, *keys):
        if keys[:1] == ("spec",) and isinstance(value, dict) and value.get("kind") in FIELDS:
            value = {"spec": spied(value.get("spec"), (value["kind"],), found)}
        return dig(value, *keys)

    importlib.import_module("gitops.readers.entry_point")
    for name, module in list(sys.modules.items()):
        if name.startswith("gitops.readers.") and hasattr(module, "dig"):
            monkeypatch.setattr(module, "dig", spying_dig)
    return found


def flux_objects(local):
    """Each mapping that the table lists key by key is present, and not empty."""
    named, some = {"name": "x"}, {"timeout": "1m"}
    shared = {"dependsOn": [named], "kubeConfig": {"secretRef": named}}
    yield local.kustomization("k", components=["c"], postBuild={"substitute": {}}, decryption={"provider": "sops"})
    yield local.kustomization("remote", wait=True, **shared)
    actions = {"install": some, "upgrade": some, "uninstall": some, "postRenderers": [{"kustomize": {}}]}
    yield local.release("r", **actions, **shared)
    yield local.release("from-repository", path=None)
    yield local.release(
        "from-chart", path=None, chartRef={"kind": "HelmChart", "name": "s", "namespace": "flux-system"}
    )
    yield f.source("HelmRepository", "charts", f"oci://{NOWHERE}")
    in_git = {"chart": "charts/web", "sourceRef": {"kind": "GitRepository", "name": "flux-system"}}
    yield o.manifest(f.SOURCES, "HelmChart", "s", namespace="flux-system", spec=in_git)
    urls = {"GitRepository": f"http://{NOWHERE}/a.git", "OCIRepository": f"oci://{NOWHERE}/a", "Bucket": ""}
    for kind, url in urls.items():
        yield f.source(kind, "s", url, ignore="*.md", **({} if url else {"endpoint": NOWHERE, "bucketName": "b"}))
        yield local.kustomization(kind.lower(), sourceRef={"kind": kind, "name": "s"})
    copies = [{"name": "made", "copy": [{"from": "@here/k/**", "to": "@artifact/"}]}]
    generator = {"sources": [{"alias": "here", "kind": "GitRepository", "name": "flux-system"}], "artifacts": copies}
    yield o.manifest(
        "source.extensions.fluxcd.io/v1", "ArtifactGenerator", "g", namespace="flux-system", spec=generator
    )
    yield local.kustomization("made", path="./", sourceRef={"kind": "ExternalArtifact", "name": "made"})
    resources = {"inputs": [named], "resources": [o.config_map("set")]}
    yield o.manifest("fluxcd.controlplane.io/v1", "ResourceSet", "s", namespace="flux-system", spec=resources)


def argo_objects(local):
    yield local.application("helm", {"path": "charts/web", "helm": {"releaseName": "x"}}, sourceHydrator={"a": 1})
    labels = {"commonLabels": {"a": "b"}, "commonAnnotations": {"a": "b"}, "components": ["c"]}
    labels["labelWithoutSelector"] = True
    yield local.application("kustomize", {"path": "k", "kustomize": labels})
    yield local.application("directory", {"path": "k", "directory": {"recurse": True}})
    yield local.application("plugin", {"path": "k", "plugin": {"name": "x"}})
    template = local.application("set", {"path": "k"})
    yield f.application_set([{"list": {"elements": [{"a": "b"}]}}], template, goTemplate=True)


def test_every_field_that_is_listed_as_read_is_read_and_no_other(local, asked):
    f.bootstrap(local)
    local.chart("charts/web", {"all.yaml": f.SHOWN})
    local.maps("k", "k")
    local.declare(*flux_objects(local), *argo_objects(local))
    local.diff("--offline", code=2)
    for kind, fields in FIELDS.items():
        paths = {
            ".".join(path[1:]).replace("sources", "source", kind == "Application") for path in asked if path[0] == kind
        }
        assert not set(fields.read.split()) - paths, kind
        assert not set(fields.no_effect.split()) & paths, kind
