import re

from gitops.readers.fields import FIELDS
from tests.support import compat as f
from tests.support import objects as o
from tests.support.workspace import ROOT


def test_the_docs_list_the_same_fields():
    rows = re.findall(
        r"^\| (\w+) \|(.*)\|(.*)\|(.*)\|(.*)\|$", (ROOT / "docs/flux-and-argo-fields.md").read_text(), re.MULTILINE
    )
    documented = {
        kind: [set(re.findall("`([^`]+)`", cell)) for cell in cells] for kind, *cells in rows if kind != "Kind"
    }
    assert documented == {kind: [set(names.split()) for names in fields] for kind, fields in FIELDS.items()}


def test_an_unknown_field_is_named_only_when_it_changes(folder):
    def write(number, **spec):
        folder.write("clusters/prod/a.yaml", f.kustomization("a", "./a", targetNamespace="shop", **spec))
        folder.write("a/a.yaml", o.numbered(number))

    f.bootstrap(folder)
    write(1, novelty="old")
    f.propose(folder)
    write(2, novelty="old")
    assert not f.review(folder).warnings("NotExpanded")
    write(1, novelty="new")
    assert "spec.novelty" in f.not_expanded(f.review(folder))["a"]


def test_an_unsupported_field_is_named_with_each_change_that_it_could_alter(folder):
    folder.write("app.yaml", f.application("a", {"path": "files", "directory": {"disableExtensionFilter": True}}))
    folder.write("files/a.yaml", o.numbered(1))
    f.propose(folder)
    folder.write("files/a.yaml", o.numbered(2))
    ran = f.review(folder)
    assert ran.actions == {"ConfigMap/shop/a": "update"} and "disableExtensionFilter" in f.not_expanded(ran)["a"]
