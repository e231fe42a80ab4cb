"""A chart's values.schema.json is enforced with all that it refers to, and Helm itself fetches none of it."""

import json

import pytest

from tests.support import objects as o
from tests.support.workspace import run

PORT = {"$id": "port", "definitions": {"low": {"type": "integer", "maximum": 9}}, "$ref": "#/definitions/low"}


def render(folder, schema, values, *flags, code):
    folder.chart("web", {"a.yaml": o.config_map("a")}, values)
    folder.write("web/values.schema.json", json.dumps(schema))
    return run("render", folder.path, *flags, code=code).err


@pytest.mark.parametrize("reference", ["schemas/port.json", "./schemas/all.json#/port", "URL/all.json#/port"])
def test_a_reference_is_followed(folder, web, helm, reference):
    for name, schema in (("port.json", PORT), ("all.json", {"port": {"$ref": "port.json"}})):
        web.files[f"/{name}"] = folder.write(f"web/schemas/{name}", json.dumps(schema)).read_bytes()
    properties = {"port": {"$ref": reference.replace("URL", web.url)}, "$ref": {"default": {"$ref": "data"}}}
    render(folder, {"properties": properties}, {"port": 8}, code=0)
    assert "port" in render(folder, {"properties": properties}, {"port": 10}, code=2)


def test_a_reference_that_cannot_be_followed_is_never_dropped_in_silence(folder, web):
    def schema(reference):
        return {"properties": {"mode": {"enum": ["fast"]}, "port": {"$ref": reference}}}

    for reference in ("../../outside.json", "file:///etc/hostname"):
        assert "which the chart does not have" in render(folder, schema(reference), {}, code=2)
    folder.write("web/empty.json", "")
    assert "empty.json is not JSON" in render(folder, schema("empty.json"), {}, code=2)
    remote = schema(f"{web.url}/missing.json")
    assert "not checked against" in render(folder, remote, {"mode": "fast"}, "--offline", code=0)
    assert "mode" in render(folder, remote, {"mode": "slow"}, "--offline", code=2) and not web.requests
    assert "helm.skipSchemaValidation" in render(folder, remote, {}, code=2)
