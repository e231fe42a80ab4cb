"""One App, fetched and rendered. Whatever goes wrong stays with that App."""

from __future__ import annotations

import base64
import posixpath
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from gitops import marks
from gitops.apps.spec import App, Named, is_ours
from gitops.apps.values import Lookup, substituted
from gitops.errors import Problem, SourceError
from gitops.model import Document, Manifest, Notice, encode
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, unchecked_documents
from gitops.sources.remote.address import Keys
from gitops.sources.remote.fetching import fetch
from gitops.sources.remote.login import Login
from gitops.sources.render.helm import Release
from gitops.sources.render.reading import Units, joined, render_unit
from gitops.sources.render.rendering import rendered
from gitops.sources.render.sealed import Opened
from gitops.sources.scan import Scan, Unit, pinpoint, scan
from gitops.sources.tree import Tree, follow
from gitops.sources.workshop import Workshop

_PULL_SECRET = "secretgen.carvel.dev/image-pull-secret"


@dataclass(slots=True)
class Part:
    """The manifests of an App, or with no App those of the source itself."""

    app: App | None
    namespace: str
    contents: FileContents = field(default_factory=FileContents)
    skipped: Sequence[str] = ()
    fetched: dict[str, str] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)
    units: dict[Unit, FileContents] = field(default_factory=dict)  # Those that were rendered.
    absorbed: Collection[str] = ()
    bases: Collection[str] = ()  # The names of the units outside an App's folder that it builds on.
    is_unbounded: bool = False  # It is broken in a way that hides which other files are its own.

    @property
    def state(self) -> Literal["rendered", "failed", "suspended"]:
        return "suspended" if self.app and self.app.suspend else "failed" if self.contents.problems else "rendered"


@dataclass(frozen=True, slots=True)
class AppReader:
    lookup: Lookup
    exclude: Sequence[str]
    claimed: Collection[str]  # The folders of all Apps, by the names that are shown.
    earlier: Scan

    def read(self, app: App, namespace: str, shared: Workshop) -> Part:
        part = Part(app, app.namespace or namespace)
        if app.suspend:
            return part
        workshop = replace(shared, fetched=part.fetched, files=part.files, interval=app.interval)
        own = [Document(_placeholder(app), app.location)] if app.source.placeholder else []
        self.lookup.learn(own, part.namespace)
        try:
            part.contents = self._contents(app, part, workshop)
        except SourceError as error:
            part.contents.problems.append(Problem(error.reason, str(error), app.location))
        problems = [replace(one, message=f"App {app.name}: {one.message}") for one in part.contents.problems]
        # The placeholder is what lets a fetch that fails now succeed later.
        documents = own if problems else [*own, *part.contents.documents]
        part.contents = FileContents(documents, problems, part.contents.warnings)
        return part

    def _contents(self, app: App, part: Part, workshop: Workshop) -> FileContents:
        login = self._login(app, part.namespace, workshop)
        values = [
            *(self.lookup.values(one, part.namespace, workshop) for one in app.values_from),
            Opened.plain(encode(app.values)),
        ]
        tree, found = self._scan(app, login, workshop)
        units = Units(tree, found.units)
        part.absorbed = units.absorbed(found.files, units.outermost)
        part.is_unbounded = app.source.remote is None and any(one.fault for one in units.inputs.values())
        found = found.without(lambda name, path: path in units.paths)
        workshop.note(tree, found.files.values())
        part.skipped = found.skipped
        plain = FileContents(found.documents, list(pinpoint(tree, found, found.problems)), found.warnings)
        if app.substitute:
            plain = self._substitute(tree, found, values, workshop)
        release = Release(app.release_name or app.name, part.namespace, values, login)
        part.units = {unit: render_unit(tree, unit, release, workshop) for unit in units.outermost}
        contents = joined([plain, *part.units.values()])
        if (app.values or app.values_from) and not app.substitute and all(unit.kind != "chart" for unit in part.units):
            message = f"App {app.name} has values, but neither a chart nor substitute: true"
            contents.warnings.append(Notice("UnusedValues", message, None, app.location))
        contents.documents = [one for one in contents.documents if not (is_ours(one) and one.location == app.location)]
        message = "this version of gitops has no groups, so an App's files cannot hold a gitops/v1 object"
        contents.problems += [
            Problem("InvalidApp", message, one.location) for one in contents.documents if is_ours(one)
        ]
        return contents

    def _scan(self, app: App, login: Login, workshop: Workshop) -> tuple[Tree, Scan]:
        source, tree, root = app.source, self.lookup.tree, self.lookup.root
        if source.remote:
            files = {key: self.lookup.file(name, workshop) for key, name in source.verify.items()}
            if not all(files.values()):
                raise SourceError("a key file under verify is empty")
            keys = Keys(*(files.get(key, b"") for key in ("allowedSigners", "gpgKeys", "cosignKey")))
            tree, root = fetch(source.remote, workshop, login, keys).tree, ""
        start = posixpath.normpath(posixpath.join(root, source.path))
        if follow(tree, start)[1] is None:
            raise SourceError(f"its source has no {source.path}")
        start = "" if start == "." else start
        if source.remote:
            earlier = workshop.memo.get(("scan", app.name), lambda: [Scan()])
            earlier[0] = scan(tree, root, start, (), earlier[0], prefix=f"{app.name}:")
            return tree, earlier[0]
        inner = tuple(
            f"{folder}/"
            for folder in self.claimed
            if folder.startswith(f"{source.path}/") or (folder and not source.path)
        )
        found = scan(tree, root, start, self.exclude, self.earlier)
        return tree, found.without(lambda name, _: f"{name}/".startswith(inner), with_units=True)

    def _login(self, app: App, namespace: str, workshop: Workshop) -> Login:
        source = app.source
        named = Named("Secret", "", _placeholder(app)["metadata"]["name"]) if source.placeholder else source.secret
        return Login(
            self.lookup.data(named, namespace)[0] if named else {},
            self.lookup.file(source.ca_file, workshop) if source.ca_file else b"",
            home=source.remote.url if source.remote else "",
        )

    def _substitute(self, tree: Tree, found: Scan, values: Sequence[Opened], workshop: Workshop) -> FileContents:
        """A name or a Secret's data is valid only once it is filled in, so the checks come afterwards."""
        documents = [one for name, path in found.files.items() for one in unchecked_documents(name, tree.read(path))]
        inputs = {str(number): one for number, one in enumerate(values)}
        filled = rendered(lambda files: substituted(documents, files), inputs, key_of(documents), workshop)
        problems = [one for one in found.problems if one.reason != "InvalidManifest"]
        return joined([filled, FileContents([], problems, found.warnings)])


def _placeholder(app: App) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": f"{app.name}-fetch-0", "annotations": {_PULL_SECRET: "", marks.CREATE_ONLY: "true"}},
        "type": "kubernetes.io/dockerconfigjson",
        "data": {".dockerconfigjson": base64.b64encode(b'{"auths":{}}').decode()},
    }
