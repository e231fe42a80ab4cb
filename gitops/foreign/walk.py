"""All that one entry point leads to. Charts and remote sources cost a fetch, so each waits until it is asked for."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec import Struct

from gitops import marks
from gitops.apps.part import Part
from gitops.apps.placement import Placement
from gitops.apps.spec import App
from gitops.apps.spec_reading import read_declared
from gitops.errors import Problem, SourceError
from gitops.foreign.argo import Argo
from gitops.foreign.flux import Flux
from gitops.foreign.generators import Generators
from gitops.foreign.inventory import Inventory
from gitops.foreign.steps import (
    APPLICATION,
    APPLICATION_SET,
    POINTERS,
    SOURCES,
    Step,
    Unfollowable,
    label_of,
    section,
)
from gitops.foreign.this_repo import plain_path
from gitops.masking import masked
from gitops.model import OUR_API_VERSION, Document, InstanceKey, Location, Manifest, ObjectId, encode
from gitops.reconcile.kinds import builtin_kinds
from gitops.reconcile.resolve import resolve
from gitops.render.reading import Inputs
from gitops.render.sealed import stand_in
from gitops.render.unit import inputs_of
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents, read_manifests
from gitops.sources.remote.address import Remote
from gitops.sources.remote.fetching import fetch
from gitops.sources.scan import Unit
from gitops.sources.tree import Tree
from gitops.structs import replace

_PASSES, _DEEPEST = 4, 20


class Hop(Struct):
    key: InstanceKey  # Its cluster is its destination.
    id: ObjectId  # Of the pointer.
    document: Document
    parent: Hop | None
    step: Step | None = None
    app: App | None = None
    part: Part | None = None  # None until it is rendered, and if it cannot be.
    trouble: str = ""
    unknown: list[str] = []  # The sources of its variables that are not in Git.
    files: set[str] = set()
    fingerprint: str = ""  # Of all that it would be rendered from.

    @property
    def lineage(self) -> list[Hop]:
        return [*(self.parent.lineage if self.parent else ()), self]


class Walk:
    def __init__(self, inventory: Inventory, top: Sequence[Document], start: str | None) -> None:
        """`start` is the folder that `top` was rendered from, if any."""
        self.inventory = inventory
        self.top = list(top)
        self._start = start
        project = inventory.project
        self._reader = project.reader(builtin_kinds(), None)
        self._sources: dict[ObjectId, Manifest] = {}
        self.hops: dict[InstanceKey, Hop] = {}
        self._asked: set[InstanceKey] = set()
        self._walk()

    @property
    def files(self) -> set[str]:
        return set[str]().union(*(hop.files for hop in self.hops.values()))

    def render(self, keys: Iterable[InstanceKey]) -> bool:
        """True if any had been waiting."""
        if new := {key for key in keys if key in self.hops and not (self.hops[key].part or self.hops[key].trouble)}:
            self._asked |= new
            self._walk()
        return bool(new)

    def _walk(self) -> None:
        """A source or a ConfigMap may come from a Kustomization that is met later, or from the one that needs it."""
        lookup = self._reader.lookup
        for _ in range(_PASSES):
            self._read: dict[ObjectId, Manifest | None] = {}
            self.hops, pending = {}, self._pointers(self.top, self.inventory.project.namespace, None)
            for id, document, parent in pending:
                for hop in self._hops(id, document, parent):
                    if self.hops.setdefault(hop.key, hop) is hop:
                        self._prepare(hop)
                        pending += (
                            self._pointers(hop.part.contents.documents, hop.part.namespace, hop) if hop.part else ()
                        )
            if all((self._sources.get(id) or lookup.in_git.get(id)) == found for id, found in self._read.items()):
                return

    def _pointers(
        self, documents: Sequence[Document], namespace: str, parent: Hop | None
    ) -> list[tuple[ObjectId, Document, Hop | None]]:
        self._reader.lookup.learn(documents, namespace)
        ids = (
            (id._replace(namespace=id.namespace or namespace), one)
            for one in documents
            for id in [ObjectId.of(one.manifest)]
        )
        found = [(id, one, parent) for id, one in ids if id.group == SOURCES or id.group_kind in POINTERS]
        self._sources |= {id: one.manifest for id, one, _ in found if id.group == SOURCES}
        return [row for row in found if row[0].group != SOURCES]

    def _hops(self, id: ObjectId, document: Document, parent: Hop | None) -> Iterator[Hop]:
        name, here = f"{id.kind}/{id.namespace}/{id.name}", parent.key.cluster if parent else ""
        hop = Hop(InstanceKey(name, here), id, document, parent, fingerprint=key_of(document.manifest))
        if any(one.id == id for one in hop.lineage[:-1]):
            return
        try:
            if len(hop.lineage) > _DEEPEST:
                raise Unfollowable(f"it is nested more than {_DEEPEST} deep")
            if id.group_kind == APPLICATION_SET:
                yield self._generated(hop)
                return
            steps = self._steps(hop, document.manifest)
            has_secrets = marks.annotation(document.manifest, marks.HIDDEN)
            doubles = self._steps(hop, masked(document.manifest, stand_in)) if has_secrets else steps
            for number, (step, double) in enumerate(zip(steps, doubles, strict=True)):
                key = InstanceKey(f"{name}#{number + 1}" if number else name, step.destination or here)
                app = self._app(step, hop)
                app = replace(app, double=self._app(double, hop)) if has_secrets else app
                if not (id.name == "flux-system" and self._folder(app) == self._start and parent is None):
                    yield replace(hop, key=key, step=step, app=app, files=set(hop.files))
        except SourceError as error:
            yield replace(hop, trouble=str(error))

    def _steps(self, hop: Hop, manifest: Manifest) -> list[Step]:
        if hop.id.group_kind == APPLICATION:
            return Argo(self.inventory.this_repo, self._open, partial(self._note, hop)).steps(hop.id, manifest)
        return Flux(self.inventory.this_repo, self._find).steps(hop.id, manifest)

    def _generated(self, hop: Hop) -> Hop:
        manifest, location = hop.document
        generators = Generators(
            self._open, partial(self._note, hop), section(manifest, "spec").get("goTemplate") is True
        )
        if marks.annotation(manifest, marks.HIDDEN):
            raise Unfollowable("it holds secret values, which could end up anywhere in what it makes")
        made = read_manifests(location.file, encode(list(generators.applications(manifest, hop.id.namespace))))
        if made.problems:
            raise Unfollowable(f"as generated, {made.problems[0].message}")
        contents = FileContents([Document(one.manifest, location) for one in made.documents])
        return replace(
            hop, part=Part(Placement(hop.key, App(label_of(hop.id.name), location)), hop.id.namespace, contents)
        )

    def _app(self, step: Step, hop: Hop) -> App:
        """Credentials are in the cluster, and what is suspended is still worth seeing."""
        spec = {key: value for key, value in step.spec.items() if key != "suspend"}
        spec["source"] = {key: value for key, value in spec["source"].items() if key != "secretRef"}
        manifest = {
            "apiVersion": OUR_API_VERSION,
            "kind": "App",
            "metadata": {"name": label_of(hop.id.name)},
            "spec": spec,
        }
        if not isinstance(app := read_declared(Document(manifest, hop.document.location), may_be_unfilled=False), App):
            raise Unfollowable(str(app[0].message) if isinstance(app, list) else "it is no App")
        return app

    def _prepare(self, hop: Hop) -> None:
        if (app := hop.app) is None:
            return
        read = {one: self._find(one.id("")) for one in app.objects_read}
        lacking = [one for one, found in read.items() if found is None and not one.is_optional]
        if app.post_build and lacking:
            hop.unknown = [str(one.id("")) for one in lacking]
            sources = tuple(one for one in app.post_build.substitute_from if one not in lacking)
            hop.app = app = replace(
                app, post_build=app.post_build._replace(substitute_from=sources, keeps_unknown=True)
            )
        chart, paths = self._chart(app), self._value_files(app)
        hop.files |= {*chart.paths, *paths} if chart else paths
        hop.fingerprint = key_of(
            repr(replace(app, location=Location(""), double=None)),
            list(read.values()),
            chart and chart.digest,
            [self.inventory.read(one) for one in sorted(paths)],
        )
        is_dear = app.source.remote is not None or (chart is not None and not chart.may_point)
        if not is_dear or hop.key in self._asked:
            part = self._reader.read(Placement(hop.key, app))
            problems = [
                *part.contents.problems,
                *resolve(
                    part.contents.documents,
                    builtin_kinds().with_crds(one.manifest for one in part.contents.documents),
                    part.namespace,
                )[1],
            ]
            hop.files |= part.files
            hop.part, hop.trouble = (
                (None, _said(problems[0], hop)) if problems else (replace(part, installation=None), "")
            )

    def _folder(self, app: App) -> str | None:
        return (
            None
            if app.source.folder is None
            else plain_path(posixpath.join(self.inventory.project.source.root, app.source.path))
        )

    def _chart(self, app: App) -> Inputs | None:
        folder = self._folder(app)
        if (
            folder is None
            or app.kustomize is not None
            or not self.inventory.this_repo.has(file := posixpath.join(folder, "Chart.yaml"))
        ):
            return None
        return self._reader.build.memo.once(
            ("inputs", id(self.inventory), file), lambda: inputs_of(self._reader.lookup.tree, Unit("chart", file, file))
        )

    def _value_files(self, app: App) -> set[str]:
        bases = {"file": self.inventory.project.source.root, "sourceFile": self._folder(app)}
        return {
            plain_path(posixpath.join(base, one.name))
            for one in app.values_from
            if (base := bases.get(one.kind)) is not None
        }

    def _find(self, id: ObjectId) -> Manifest | None:
        found = self._sources.get(id) or self._reader.lookup.in_git.get(id)
        self._read.setdefault(id, found)
        return found or (self._anywhere(id) if id.group == SOURCES else None)

    def _anywhere(self, id: ObjectId) -> Manifest | None:
        """A source that this entry point does not deploy will do, if the repository has just one of that name."""
        alike = [
            one
            for one in self.inventory.this_repo.raw
            if (one["kind"], one["metadata"].get("name")) == (id.kind, id.name)
            and one["metadata"].get("namespace") in (None, id.namespace)
        ]
        return alike[0] if len({key_of(one.get("spec")) for one in alike}) == 1 else None

    def _open(self, url: object, revision: object) -> Tree:
        this_repo = self.inventory.this_repo
        ref = "" if revision in (None, "HEAD") else str(revision)
        if this_repo.is_own(url) and not this_repo.is_pinned(ref):
            return this_repo.source.tree
        return fetch(Remote("git", str(url), ref), self._reader.build).tree

    def _note(self, hop: Hop, tree: Tree, path: str) -> None:
        hop.files.update([path] if tree is self._reader.lookup.tree else [])


def _said(problem: Problem, hop: Hop) -> str:
    place = f"{problem.location}: " if problem.location not in (None, hop.document.location) else ""
    return place + problem.message.removeprefix(f"{hop.key.title}: ")
