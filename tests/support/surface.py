"""Lists what a release offers to programs. `python -m tests.support.surface` prints it as JSON."""

import inspect
import json
import re
import shutil
import tempfile
from pathlib import Path

import yaml

import gitops
from gitops import events
from gitops.cli.main import gitops as commands
from gitops.watch.metrics import Metrics
from tests.support import objects as o
from tests.support.workspace import Folder, run

TUPLES = ("Resource", "Location", "ObjectId")  # Programs unpack these.
PACKAGE = Path(gitops.__file__).parent


def surface(scratch):
    source = "".join(path.read_text() for path in sorted(PACKAGE.rglob("*.py")))
    servers = "".join(path.read_text() for name in ("endpoints.py", "routes.py") for path in PACKAGE.rglob(name))
    found = {
        "api": [line for name in gitops.__all__ for line in _members(name, getattr(gitops, name))],
        "events": [line for name, value in vars(events).items() if _is_event(value) for line in _members(name, value)],
        "flags": [
            f"{name} {flag}"
            for name, command in commands.commands.items()
            for parameter in command.params
            for flag in (*parameter.opts, *parameter.secondary_opts)
        ],
        "gates": _listed(run("diff", "--fail-on", "0").err, "The reasons are"),
        "reasons": re.findall(r'(?:(?:Problem|Notice|Hold|notice)\(\s*|reason = |[A-Z] = )"([A-Z]\w+)"', source),
        "annotations": re.findall(r'"(gitops/[a-z-]+)"', source),
        "routes": re.findall(r'"(/[a-z][a-z/.]*)"', servers),
        "metrics": re.findall(r"# TYPE (\w+ \w+)", Metrics().text().decode()),
        "action": list(yaml.safe_load((PACKAGE.parent / "action.yml").read_text())["inputs"]),
        "settings": list(_settings(Folder(scratch / "settings"))),
        "json": list(_json_keys(Folder(shutil.copytree(PACKAGE.parent / "examples/repo", scratch / "repo")))),
    }
    return {section: sorted(set(lines)) for section, lines in found.items()}


def _is_event(value):
    return inspect.isclass(value) and value.__module__ == events.__name__


def _members(name, value):
    """An argument of a function comes with its position, since callers may pass it by that."""
    yield name
    if not inspect.isclass(value) or not issubclass(value, Exception):
        for position, parameter in enumerate(inspect.signature(value).parameters.values()):
            is_named = parameter.kind is parameter.KEYWORD_ONLY or (inspect.isclass(value) and name not in TUPLES)
            yield f"{name}({'*' if is_named else position}: {parameter.name})"
    if inspect.isclass(value):
        yield from (f"{name}.{member}" for member in dir(value) if not member.startswith("_"))


def _listed(message, lead):
    return re.search(rf"{lead} (.*?)\.$", message, re.MULTILINE | re.DOTALL)[1].split(", ")


def _settings(folder):
    """The error for an unknown key lists the known ones."""
    for kind in ("App", "Cluster", "Catalog", "Asset"):
        folder.set(o.manifest("gitops/v1", kind, "a", spec={"0": 0}))
        yield from (f"{kind} {key}" for key in _listed(run("render", folder.path).err, "The keys are"))
    folder.configure(**{"0": 0})
    yield from (f"gitops.yaml {key}" for key in _listed(run("render", folder.path).err, "The keys are"))


def _json_keys(folder):
    folder.commit()
    folder.write("more.yaml", o.claim("data"), o.numbered(1))
    for command in ("diff --base main", "diff", "apply", "status", "graph", "history", "why ConfigMap/shop/a"):
        yield from _keys(run(*command.split(), folder.path, "-o", "json").json, f"{command}: ")
    folder.write("more.yaml", o.numbered(2))
    yield from _keys(run("apply", folder.path, "-o", "json").json, "apply: ")
    folder.write("more.yaml", "a: [")
    yield from _keys(run("diff", folder.path, "-o", "json").json, "error: ")


def _keys(value, prefix):
    for item in value if isinstance(value, list) else ():
        yield from _keys(item, prefix)
    for key, part in value.items() if isinstance(value, dict) else ():
        yield prefix + key
        yield from _keys(part, f"{prefix}{key}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print(json.dumps(surface(Path(name)), indent=1))
