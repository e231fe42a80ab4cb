import pytest

from gitops.reconcile.diff.fields import field_changes
from gitops.reconcile.schema.kinds import builtin_schema, unknown_schema
from tests.support import objects as o


def changes(before, after):
    schema = builtin_schema(after["apiVersion"], after["kind"]) or unknown_schema()
    return {field.path: (field.old, field.new) for field in field_changes(before, after, schema)}


def env(*names):
    return o.deployment("web", container={"env": [{"name": name, "value": "1"} for name in names]})


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a": 1}, {"a": True}, {"spec.a": (1, True)}),
        ({"a": 1}, {"a": "1"}, {"spec.a": (1, "1")}),
        ({"a": {"b": 1}}, {"a": [1]}, {"spec.a": ({"b": 1}, [1])}),
        ({"x": 0}, {"x": 0, "a": {"b": {"c": 1}}}, {"spec.a.b.c": (None, 1)}),
        ({"x": 0}, {"x": 0, "a": {}}, {"spec.a": (None, {})}),
        ({"__a": 1, "b.c": 1}, {"__a": 2, "b.c": 2}, {"spec.__a": (1, 2), 'spec["b.c"]': (1, 2)}),
        ({"args": ["a", "c"]}, {"args": ["a", "b", "c"]}, {"spec.args[1]": (None, "b")}),
        ({"rules": [{"a": 1}, {"b": 1}]}, {"rules": [{"a": 1}, {"b": 2}]}, {"spec.rules[1].b": (1, 2)}),
    ],
)
def test_fields(old, new, expected):
    assert changes(o.widget("example.com", "a", old), o.widget("example.com", "a", new)) == expected


def test_an_item_added_at_the_front_of_a_keyed_list_is_one_change():
    path = "spec.template.spec.containers[app].env[A]"
    assert changes(env("B", "C"), env("A", "B", "C")) == {path: (None, {"name": "A", "value": "1"})}


def test_a_new_order_is_a_change():
    assert changes(env("A", "B"), env("B", "A")) == {"spec.template.spec.containers[app].env": (["A", "B"], ["B", "A"])}


def test_items_with_no_name_are_matched_by_the_keys_of_their_schema():
    before, after = (o.service("a", {"ports": [{"port": 80, "targetPort": port}]}) for port in (8080, 9090))
    assert changes(before, after) == {"spec.ports[80/TCP].targetPort": (8080, 9090)}
