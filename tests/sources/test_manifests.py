import json

import pytest

from gitops.sources.manifests import read_manifests
from tests.support import objects
from tests.support.workspace import run

CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n"


def read(text):
    return read_manifests("f.yaml", (text if isinstance(text, str) else json.dumps(text, indent=1)).encode())


def test_lists_are_flattened_and_each_item_knows_its_line():
    contents = read(
        "apiVersion: v1\nkind: List\nitems:\n"
        "- {apiVersion: v1, kind: Namespace, metadata: {name: a}}\n"
        "- apiVersion: v1\n  kind: ConfigMapList\n  items:\n  - metadata: {name: b}\n"
        "---\n- {apiVersion: v1, kind: Namespace, metadata: {name: c}}\n"
        "---\n{apiVersion: v1, kind: List, items: null}\n"
    )
    found = [(manifest["kind"], manifest["metadata"]["name"], place.line) for manifest, place in contents.documents]
    assert found == [("Namespace", "a", 4), ("ConfigMap", "b", 5), ("Namespace", "c", 10)] and not contents.problems


def test_items_of_a_json_list_know_their_lines():
    contents = read({"apiVersion": "v1", "kind": "List", "items": [objects.namespace("a"), objects.namespace("b")]})
    assert [document.location.line for document in contents.documents] == [5, 12]


def test_a_kind_that_only_ends_in_list_is_an_object():
    (document,) = read(objects.manifest("example.com/v1", "PriceList", "a", spec={})).documents
    assert document.manifest["kind"] == "PriceList"


def test_a_duplicate_key_warns_and_overriding_a_merged_key_does_not():
    contents = read(CONFIG_MAP + "data:\n  <<: {a: x}\n  a: first\n  b: first\n  b: last\n")
    assert [(warning.reason, warning.location.line) for warning in contents.warnings] == [("DuplicateKey", 9)]
    assert contents.documents[0].manifest["data"] == {"a": "first", "b": "last"}


@pytest.mark.parametrize(
    "text",
    [
        "replicaCount: 2\nimage: {tag: 1.0}\n",
        "kind: Deployment\nreplicaCount: 2\nimage: nginx\n",
        "on: push\njobs: {test: {script: !reference [.setup, script]}}\n",
        "kind: pipeline\ntype: docker\nsteps: []\n",
        "apiVersion: 1\ndatasources: []\n",
        "apiVersion: skaffold/v4beta6\nkind: Config\nmetadata: {name: shop}\n",
        "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\n",
        "apiVersion: v1\nkind: Config\nclusters: []\n",
        "- hosts: all\n  tasks: []\n",
        "{~: a, limit: .inf}\n",
        '{"name": "shop", "version": "1.0.0"}',
    ],
)
def test_what_is_plainly_no_manifest_is_skipped(text):
    contents = read(text)
    assert contents.skipped and not contents.problems and not contents.documents


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CONFIG_MAP.replace("apiVersion", "apiversion"), "is apiversion a misspelling"),
        (CONFIG_MAP.replace("apiVersion", "apiVerison"), "is apiVerison a misspelling"),
        (CONFIG_MAP.replace("kind", "Kind"), "is Kind a misspelling"),
        (CONFIG_MAP.replace("kind: ConfigMap\n", ""), "it has no kind"),
        (CONFIG_MAP.replace("apiVersion: v1\n", ""), "it has no apiVersion"),
        ("metadata: {name: a}\nspec: {}\n", "it has no apiVersion and it has no kind"),
        ("apiVersion: apps/v1\n", "it has no kind"),
        ("apiVersion:v1\nkind:ConfigMap\n", "a space must follow"),
        (CONFIG_MAP + "---\ndata: {a: b}\n", "misplaced"),
        ("apiVersion: v1\nkind: ConfigMap\n", "metadata must be a mapping"),
        (CONFIG_MAP.replace("name", "generateName"), "generateName"),
        (CONFIG_MAP.replace("name: a", "name: 12"), "Put it in quotes"),
        (CONFIG_MAP.replace("name: a", "name: ../../secrets/a"), "may not"),
        (CONFIG_MAP + "  labels: {version: 1.0}\n", "metadata.labels.version must be a string"),
        (CONFIG_MAP + "  annotations: {gitops/prnue: keep}\n", "Did you mean gitops/prune?"),
        (CONFIG_MAP + "  annotations: {gitops/prune: kept}\n", "must be keep"),
        (CONFIG_MAP.replace("ConfigMap", "Secret") + "data: {password: hunter2!}\n", "is not base64"),
        (CONFIG_MAP.replace("ConfigMap", "Secret") + "stringdata: {password: hunter2}\n", "Did you mean stringData?"),
    ],
)
def test_what_is_nearly_a_manifest_is_an_error(text, cause):
    (problem,) = read(text).problems
    assert cause in problem.message and "hunter2" not in problem.message


def test_objects_exported_from_one_namespace_apply_to_another(cluster, workspaces):
    owner = objects.config_map("owner")
    originals = [
        objects.deployment("web"),
        objects.service("web"),
        objects.job("once"),
        objects.secret("db", {"a": "b"}),
    ]
    cluster.set(*originals, owner, objects.config_map("child", owner=owner))
    cluster.apply()
    names = ["deployment/web", "service/web", "job/once", "secret/db", "configmap/owner", "configmap/child"]
    exported = cluster.kube.kubectl("get", *names, "-n", cluster.name, "-o", "yaml", "--show-managed-fields")
    copy = workspaces("cluster")
    copy.set(exported.replace(f"namespace: {cluster.name}", f"namespace: {copy.name}"))
    assert len(copy.apply().actions) == 6
    copy.assert_in_sync()
    assert copy.live("ConfigMap", "child")["metadata"]["ownerReferences"][0]["uid"] == copy.uid("ConfigMap", "owner")


def test_all_errors_come_at_once_with_their_lines_and_nothing_is_written(both):
    both.write("a.yaml", CONFIG_MAP)
    both.write("b.yaml", "# again\n" + CONFIG_MAP + "data: {other: value}\n")
    both.write("c.yaml", "a: [\n")
    both.write("d.yaml", CONFIG_MAP.replace("name: a", "name: d") + "  labels:\n    tier: web\n    version: 2\n")
    both.write("e.yaml", "metadata: {name: e}\napiVersion: v1\nkind: Configmap\n")
    errors = {error["source"]: error["message"] for error in both.apply(code=2).json["errors"]}
    assert list(errors) == ["b.yaml:2", "c.yaml:1", "d.yaml:7", "e.yaml:3"]
    assert "a.yaml:1" in errors["b.yaml:2"] and "Did you mean ConfigMap?" in errors["e.yaml:3"]
    assert both.names("ConfigMap") == set()


def test_an_error_in_a_list_item_gives_the_line_of_its_field(folder):
    folder.set("apiVersion: v1\nkind: List\nitems:\n- apiVersion: v1\n  kind: Namespace\n  metadata:\n    name: 5\n")
    assert "app.yaml:7: metadata.name must be a string" in run("render", folder.path, code=2).err
