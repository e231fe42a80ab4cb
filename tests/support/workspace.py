"""A source folder and a target, driven through the real command."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from gitops.cli.main import gitops
from gitops.model import ObjectId
from tests.support.forked import Forked

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "gitops"]


def public_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not at ../shared/data")
    return path


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def actions(self):
        return {change["id"]: change["action"] for change in self.json["changes"]}

    @property
    def holds(self):
        return {change["id"]: change["held"]["reason"] for change in self.json["changes"] if "held" in change}

    @property
    def results(self):
        return {change["id"]: change["result"] for change in self.json["changes"]}

    def change(self, id):
        return next(change for change in self.json["changes"] if change["id"] == id)

    def fields(self, id):
        return {field["path"]: (field["old"], field["new"]) for field in self.change(id)["fields"]}

    def warnings(self, reason):
        return [warning for warning in self.json["warnings"] if warning["reason"] == reason]


def run(*arguments, code=None):
    result = CliRunner().invoke(gitops, [str(argument) for argument in arguments], catch_exceptions=False)
    ran = Ran(result.exit_code, result.stdout, result.stderr)
    assert code in (None, ran.code), f"exit code {ran.code}\n{ran.out}\n{ran.err}"
    return ran


class Folder:
    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)

    def write(self, name, *documents):
        """Each document is a manifest, or else text or bytes to write as they are."""
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if documents and isinstance(documents[0], bytes):
            path.write_bytes(documents[0])
        else:
            texts = (
                document if isinstance(document, str) else yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False)
                for document in documents
            )
            path.write_text("---\n".join(texts))
        return path

    def set(self, *documents):
        return self.write("app.yaml", *documents)

    def committed(self, *documents):
        self.set(*documents)
        return self.commit()

    def chart(self, folder, templates, values=None, **settings):
        name = folder.rpartition("/")[2]
        self.write(f"{folder}/Chart.yaml", {"apiVersion": "v2", "name": name, "version": "1.0.0", **settings})
        self.write(f"{folder}/values.yaml", values or {})
        for file, text in templates.items():
            self.write(f"{folder}/templates/{file}", text)
        return self.path / folder

    def kustomization(self, folder, **settings):
        self.write(f"{folder}/kustomization.yaml".lstrip("/"), settings)

    def configure(self, **settings):
        self.write("gitops.yaml", settings)

    def remove(self, name):
        (self.path / name).unlink()

    def git(self, *arguments):
        done = subprocess.run(["git", "-C", self.path, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, message="Change"):
        if not (self.path / ".git").exists():
            self.git("init", "-qb", "main", "--template=")
        self.git("add", "-A")
        settings = "-c", "maintenance.auto=false", "-c", "core.abbrev=no"
        return re.search(r" (\w+)\]", self.git(*settings, "commit", "-m", message, "--allow-empty"))[1]


class Workspace(Folder):
    """`name` is the project and the default namespace. It also makes an API group that no other test uses."""

    def __init__(self, path, name, kube=None, state=None):
        super().__init__(path)
        self.name, self.kube, self.state = name, kube, state
        self.group = f"{name}.example.com"
        self.kubeconfig = kube.plane.kubeconfig if kube else None

    @property
    def flags(self):
        target = ["--context", "test", "--kubeconfig", self.kubeconfig] if self.kube else ["--state", self.state]
        return [*map(str, target), "--project", self.name, "--namespace", self.name]

    def beside(self, suffix):
        """Another project on the same target."""
        return Workspace(
            self.path.with_name(f"{self.path.name}-{suffix}"), f"{self.name}-{suffix}", self.kube, self.state
        )

    def run(self, command, *arguments, code=None, source=None, output="json"):
        return run(command, source or self.path, *self.flags, "--output", output, *arguments, code=code)

    def apply(self, *arguments, code=0, **how):
        return self.run("apply", *arguments, code=code, **how)

    def diff(self, *arguments, code=1, **how):
        return self.run("diff", *arguments, code=code, **how)

    def about(self, command, name, *arguments, code=0, output="json"):
        """For the commands that take a name before the source."""
        return run(command, name, self.path, *self.flags, "--output", output, *arguments, code=code)

    def forget(self, name, code=0):
        return self.about("forget", name, code=code)

    def review(self, *arguments, code=1, output="json"):
        return run(
            "diff", self.path, "--base", "main", "--namespace", self.name, "--output", output, *arguments, code=code
        )

    def spawn(self, command, *arguments):
        return Forked(command, self.path, *self.flags, *arguments)

    def assert_in_sync(self, *arguments):
        assert self.diff(*arguments, code=0).actions == {}
        assert self.diff("--refresh", *arguments, code=0).actions == {}

    def id(self, kind, name):
        return f"{kind}/{self.name}/{name}"

    def live(self, kind, name):
        return self.get(self.id(kind, name))

    def uid(self, kind, name):
        return self.live(kind, name)["metadata"]["uid"]

    def get(self, id):
        if self.kube:
            return self.kube.get(id)
        return next((manifest for manifest in self._stored() if str(ObjectId.of(manifest)) == id), None)

    def names(self, kind):
        if self.kube:
            return {manifest["metadata"]["name"] for manifest in self.kube.list(kind, self.name)} - {"kube-root-ca.crt"}
        ids = map(ObjectId.of, self._stored())
        return {id.name for id in ids if id.local.startswith(f"{kind}/{self.name}/")}

    def _stored(self):
        return json.loads(self.state.read_text())["objects"] if self.state.exists() else []


def call(*command, **how):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
