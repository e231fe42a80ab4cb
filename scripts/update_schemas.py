"""Rewrites the table of built-in kinds from a running API server.

    python scripts/update_schemas.py KUBECONFIG

It keeps facts alone: each field's name, type and default, and how lists merge.
"""

import json
import subprocess
import sys
from pathlib import Path

TABLE = Path(__file__).parents[1] / "gitops/reconcile/schema/builtin.json"
KEPT = ("type", "x-kubernetes-list-type", "x-kubernetes-list-map-keys", "x-kubernetes-map-type")


def fetch(path):
    command = ["kubectl", "--kubeconfig", sys.argv[1], "get", "--raw", path]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def short(name):
    return ".".join(name.rpartition("/")[2].split(".")[-3:])


def facts(schema):
    result = {key: schema[key] for key in KEPT if key in schema}
    if reference := schema.get("allOf", [schema])[0].get("$ref"):
        result["$ref"] = short(reference)
    if schema.get("default") or schema.get("default") == {}:
        result["default"] = schema["default"]
    for key in ("items", "additionalProperties"):
        if key in schema:
            result[key] = facts(schema[key])
    if "properties" in schema:
        result["properties"] = {name: facts(field) for name, field in schema["properties"].items()}
    return result


def references(schema):
    if "$ref" in schema:
        yield schema["$ref"]
    for child in (schema.get("items"), schema.get("additionalProperties"), *schema.get("properties", {}).values()):
        if child:
            yield from references(child)


def main():
    kinds, types, roots = {}, {}, []
    for path in fetch("/openapi/v3")["paths"]:
        if path != "api/v1" and not (path.startswith("apis/") and path.count("/") == 2):
            continue
        api_version = path.partition("/")[2]
        group, _, version = api_version.rpartition("/")
        schemas = fetch(f"/openapi/v3/{path}")["components"]["schemas"]
        types |= {short(name): facts(schema) for name, schema in schemas.items() if short(name) not in roots}
        for resource in fetch(f"/{path}")["resources"]:
            if "/" in resource["name"]:
                continue
            wanted = {"group": group, "version": version, "kind": resource["kind"]}
            name = next(name for name, s in schemas.items() if wanted in s.get("x-kubernetes-group-version-kind", ()))
            row = {"plural": resource["name"], "namespaced": resource["namespaced"], "versions": {}}
            kinds.setdefault(f"{group}/{resource['kind']}", row)["versions"][version] = short(name)
            types[short(name)]["properties"].pop("status", None)
            roots.append(short(name))
    used = {}
    while roots:
        if (name := roots.pop()) not in used:
            used[name] = types[name]
            roots += references(types[name])

    def rows(table):
        return ",\n".join(f"{json.dumps(key)}:{json.dumps(table[key], separators=(',', ':'))}" for key in sorted(table))

    version = "{major}.{minor}".format(**fetch("/version"))
    TABLE.write_text(f'{{"kubernetes":"{version}",\n"kinds":{{\n{rows(kinds)}}},\n"types":{{\n{rows(used)}}}}}\n')


if __name__ == "__main__":
    main()
