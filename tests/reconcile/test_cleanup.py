"""What is removed from a manifest before it is sent, and how two definitions of one object are merged."""

import pytest

from gitops.core.hooks import hook_of
from gitops.reconcile.schema.cleanup import cleaned
from gitops.reconcile.schema.kinds import builtin_schema, custom_schema
from gitops.reconcile.schema.repeats import merge_repeated
from tests.support import objects as o


def clean(manifest):
    return cleaned(manifest, builtin_schema(manifest["apiVersion"], manifest["kind"]))


def container(**fields):
    result = clean(o.deployment("web", container=fields))
    return result, result.manifest["spec"]["template"]["spec"]["containers"][0]


def env(*pairs):
    return [{"name": name, "value": value} for name, value in pairs]


def test_a_null_in_a_built_in_kind_sets_nothing_except_among_strings():
    _, kept = container(resources={"limits": {"cpu": None}}, args=["a", None], env=[None], workingDir=None, typo=None)
    assert kept == {"name": "app", "image": "app:1", "resources": {"limits": {}}, "args": ["a", ""], "env": []}
    assert clean(o.config_map("a", {"key": None})).manifest["data"] == {"key": ""}


def test_a_null_in_a_custom_kind_stays_only_where_the_schema_allows_it():
    fields = {
        "plain": {"type": "string"},
        "nullable": {"type": "string", "nullable": True},
        "values": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
        "map": {"type": "object", "additionalProperties": {"type": "string"}},
    }
    spec = {"plain": None, "nullable": None, "values": {"a": {"b": None}, "c": None}, "map": {"a": None}}
    schema = custom_schema({"properties": {"spec": {"type": "object", "properties": fields}}})
    kept = cleaned(o.widget("example.com", "a", spec), schema).manifest["spec"]
    assert kept == {"nullable": None, "values": spec["values"], "map": {}}


@pytest.mark.parametrize(("bundle", "is_kept"), [("", False), ("Cg==", False), ("YQ==", True)])
def test_an_empty_ca_bundle_is_left_to_its_injector(bundle, is_kept):
    service = o.manifest("apiregistration.k8s.io/v1", "APIService", "a", spec={"caBundle": bundle})
    assert ("caBundle" in clean(service).manifest["spec"]) == is_kept
    assert clean(o.config_map("a", {"caBundle": bundle})).manifest["data"] == {"caBundle": bundle}


def test_the_last_of_two_variables_wins():
    result, kept = container(env=env(("A", "1"), ("B", "2"), ("A", "3"), ("B", "2")))
    assert kept["env"] == env(("A", "3"), ("B", "2")) and not result.has_repeated_keys
    assert [name for _, name in result.overridden] == ["A"]


def test_a_variable_that_a_later_one_extends_stays():
    result, kept = container(env=(given := env(("OPTS", "-a"), ("OPTS", "$(OPTS) -b"))))
    assert kept["env"] == given and result.has_repeated_keys


def test_only_identical_ports_are_merged():
    http, metrics = ({"name": name, "containerPort": 80} for name in ("http", "metrics"))
    assert container(ports=[http, http])[1]["ports"] == [http]
    assert container(ports=[http, metrics | {"protocol": "TCP"}])[0].has_repeated_keys
    assert not container(ports=[http, metrics | {"protocol": "UDP"}])[0].has_repeated_keys


def test_hooks_that_differ_only_in_when_they_run_are_merged():
    install, delete = (o.config_map("a", notes={"helm.sh/hook": when}) for when in ("pre-install", "post-delete"))
    assert hook_of(merge_repeated(install, delete)).moments == {("pre", "install"), ("post", "delete")}
    assert merge_repeated(install, delete | {"data": {"other": "value"}}) is None
