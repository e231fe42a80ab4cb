import pytest

from gitops.model import Document, Location
from gitops.readers.pruning import Pruning, Tool
from tests.support import compat as f
from tests.support import objects as o

DATA = "PersistentVolumeClaim/shop/data"
ARGO = "argocd.argoproj.io/sync-options"


@pytest.mark.parametrize(
    ("pruning", "notes", "is_deleted"),
    [
        (Pruning(Tool.KUSTOMIZE_CONTROLLER), {"kustomize.toolkit.fluxcd.io/prune": "disabled"}, False),
        (Pruning(Tool.KUSTOMIZE_CONTROLLER), {"helm.sh/resource-policy": "keep"}, True),
        (Pruning(Tool.HELM_CONTROLLER), {"helm.sh/resource-policy": "keep"}, False),
        (Pruning(Tool.HELM_CONTROLLER), {"kustomize.toolkit.fluxcd.io/prune": "disabled"}, True),
        (Pruning(Tool.ARGO_CD), {ARGO: "Prune=false"}, False),
        (Pruning(Tool.ARGO_CD), {ARGO: "Delete=false"}, True),
        (Pruning(Tool.ARGO_CD, is_removed=True), {ARGO: "Prune=false"}, True),
        (Pruning(Tool.ARGO_CD, is_removed=True), {ARGO: "Replace=true, Delete=false"}, False),
    ],
)
def test_each_tool_obeys_only_its_own_annotations(pruning, notes, is_deleted):
    assert pruning.deletes(Document(o.claim("data", notes=notes), Location("a.yaml"))) == is_deleted


def test_helm_never_deletes_what_is_in_crds():
    helm, crd = Pruning(Tool.HELM_CONTROLLER), o.crd("example.com")
    assert [
        helm.deletes(Document(crd, Location(f"web:web/{file}"))) for file in ("crds/a.yaml", "templates/crds/a.yaml")
    ] == [False, True]


@pytest.fixture
def store(folder):
    def write(claim=None, **spec):
        folder.write("clusters/prod/store.yaml", f.kustomization("store", "./store", targetNamespace="shop", **spec))
        folder.write("store/data.yaml", claim or o.claim("data", {"storageClassName": "slow"}))

    f.bootstrap(folder)
    return write


@pytest.mark.parametrize(
    ("spec", "action"),
    [
        ({}, "delete"),
        ({"prune": False}, "release"),
        ({"prune": False, "deletionPolicy": "Delete"}, "delete"),
        ({"deletionPolicy": "Orphan"}, "release"),
        ({"suspend": True}, "release"),
    ],
)
def test_a_removed_kustomization_follows_its_deletion_policy(folder, store, spec, action):
    store(**spec)
    f.propose(folder)
    folder.remove("clusters/prod/store.yaml")
    assert f.review(folder).actions[DATA] == action


def test_a_kustomization_that_its_parent_does_not_prune_keeps_its_objects(folder):
    f.bootstrap(folder)
    folder.write("clusters/prod/parent.yaml", f.kustomization("parent", "./parent", prune=False))
    folder.write("parent/all.yaml", o.numbered(1), f.kustomization("store", "./store", targetNamespace="shop"))
    folder.write("store/data.yaml", o.claim("data"))
    f.propose(folder)
    folder.write("parent/all.yaml", o.numbered(1))
    assert set(f.review(folder).actions.values()) == {"release"}


def test_an_annotation_of_another_tool_does_not_hide_a_delete(folder, store):
    store(o.claim("data", notes={"helm.sh/resource-policy": "keep"}))
    f.propose(folder)
    store(o.numbered(1))
    assert f.review(folder, "--fail-on", "delete").actions[DATA] == "delete"


@pytest.mark.parametrize("force", [True, False])
def test_an_immutable_field_is_replaced_only_under_force(folder, store, force):
    store(force=force)
    f.propose(folder)
    store(o.claim("data", {"storageClassName": "fast"}), force=force)
    ran = f.review(folder)
    advice = ran.warnings("NeedsReplace")[0]["message"]
    assert bool(ran.warnings("Unguarded")) == force and ("Flux will fail" in advice) != force
    assert "gitops/" not in f.review(folder, output="text").out


def test_a_change_under_a_suspended_kustomization_says_so(folder, store):
    store(suspend=True)
    f.propose(folder)
    store(o.claim("data", {"storageClassName": "slow"}, notes={"a": "b"}), suspend=True)
    ran = f.review(folder)
    assert ran.actions == {DATA: "update"} and len(ran.warnings("Suspended")) == 1
